# @package _global_
defaults:
  - _common
  - _self_
  - override /task: gan
dataset:
  _target_: pipelines.datasets.AnimeTags
  crop_size: 96 # size in pixels of the crop from each image; a smaller image is first padded with grey
  size: 64 # the input size in pixels, to which the crop is resized
  num_tags: null # keep only this many tags, from the first on; null keeps all
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # take that crop at a random position
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
