# @package _global_
defaults:
  - _lists
  - _self_
  - override /task: restore
dataset:
  _target_: pipelines.datasets.EdofPairs
  normalization: vgg
  size: 224 # both images are cropped or padded to this side, or to [height, width]
  train_size: null # smaller crops for training only; null is size
  whole_images: false # validate on whole images, rather than on their centres at size
  unequal_pairs: error # or centre: crop or pad each image on its own
  first_column: null # input or target; null is input, and asks if the names say otherwise
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # the frame, at a random place
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
batch_size: 2
trainer:
  epochs: 100
  evaluate_every: 40
optimizer:
  learning_rate: 0.003
