# @package _global_
defaults:
  - _common
  - _self_
  - override /task: glyph
dataset:
  _target_: pipelines.datasets.Fonts
  channels: 1
  scale_size: 286 # each glyph image is resized to this size in pixels
  crop_size: 256 # it is then cropped to this size in pixels, which is the input size
  fine_tune_styles: 0 # number of spare style indices, for fonts that a later run will learn
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # a crop of the input size, at a random position
batch_size: 4
trainer:
  epochs: 4
