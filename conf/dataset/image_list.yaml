# @package _global_
defaults:
  - _lists
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageList
  normalization: standardize
  load_size: 256 # every image is resized to this side, or to [height, width]
  crop_size: 224 # and cropped or padded to this
  mixed_labels: false # allow class numbers and names together, which is mostly a typo
  tag_separator: null # none says that labels which look like several are one class each
  repeated_images: null # keep: rows that give one image different labels are examples of their own
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # the frame, at a random place
    brightness: {_target_: pipelines.transforms.Brightness, delta: 63} # levels out of 255, either way
    contrast: {_target_: pipelines.transforms.Contrast, factor: [0.2, 1.8]} # range of the factor
batch_size: 32
