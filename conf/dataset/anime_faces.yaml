# @package _global_
defaults:
  - _common
  - _self_
  - override /task: gan
dataset:
  _target_: pipelines.datasets.AnimeFaces
  size: 64 # faces of another size are resized to it
aug:
  recipe:
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
