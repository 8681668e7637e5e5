# @package _global_
defaults:
  - _common
  - _self_
  - override /task: glyph
dataset:
  _target_: pipelines.datasets.Fonts
  channels: 1
  scale_size: 286 # each panel is resized to this
  crop_size: 256 # and cropped to this
  fine_tune_styles: 0 # spare style slots, for fonts to be learned later
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # the frame, at a random place
batch_size: 4
trainer:
  epochs: 4
