# @package _global_
defaults:
  - _common
  - _self_
  - override /task: gan
dataset:
  _target_: pipelines.datasets.AnimeFaces
  size: 64 # the input size in pixels, to which every face is resized
aug:
  recipe:
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
