# @package _global_
defaults:
  - _lists
  - _self_
  - override /task: restore
dataset:
  _target_: pipelines.datasets.EdofPairs
  normalization: vgg
  size: 224 # both images are cropped or padded to this size in pixels: one number, or [height, width]
  train_size: null # a smaller crop size in pixels, for training only; null is dataset.size
  whole_images: false # validate on whole images; false validates on a centre crop of dataset.size
  unequal_pairs: error # if a pair's sizes differ: error, or centre, which crops or pads each image around its centre
  first_column: null # what a list's first column holds: input or target; null is input, but stops and asks if names suggest otherwise
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # a crop of the input size, at a random position
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
batch_size: 2
trainer:
  epochs: 100
  evaluate_every: 40
optimizer:
  learning_rate: 0.003
