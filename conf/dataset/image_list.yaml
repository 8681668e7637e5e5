# @package _global_
defaults:
  - _lists
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageList
  normalization: standardize
  load_size: 256 # every image is resized to this size in pixels: one number for a square, or [height, width]
  crop_size: 224 # it is then cropped or padded to this size in pixels, which is the input size
  mixed_labels: false # allow class numbers and class names together, which is usually a typo
  tag_separator: null # none reads a label that looks like several tags as one class; with null, that is an error
  repeated_images: null # if rows give one image different labels: keep makes each row an example; null is an error
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # a crop of the input size, at a random position
    brightness: {_target_: pipelines.transforms.Brightness, delta: 63} # maximum change up or down, on the 0-255 scale
    contrast: {_target_: pipelines.transforms.Contrast, factor: [0.2, 1.8]} # range of the contrast factor
batch_size: 32
