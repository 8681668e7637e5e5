# @package _global_
defaults:
  - _common
  - _self_
  - override /task: gan
dataset:
  _target_: pipelines.datasets.AnimeTags
  crop_size: 96 # the window cut from each image; shorter sides are padded to it
  size: 64 # the window is resized to this
  num_tags: null # keep the first so many; null keeps all
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # the frame, at a random place
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
