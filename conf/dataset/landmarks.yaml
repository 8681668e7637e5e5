# @package _global_
defaults:
  - _lists
  - _self_
  - override /task: landmarks
dataset:
  _target_: pipelines.datasets.Landmarks
  channels: 1
  normalization: standardize
  size: 96 # a side, [height, width], or null for the first image's size
  coordinates: normalized # 0 and 1 are the image's edges; or pixels, from its top-left corner
  mirror_map: null # each point's twin, which a flip needs; null is iBUG's for 68 points
  skip_columns: null # how many follow the path and are no points; null asks if they look like a box
  missing_point: null # 0 if 0 0 marks a missing point, as -1 -1 does; null asks in doubt
aug:
  recipe:
    affine:
      _target_: pipelines.transforms.Affine
      degrees: 15 # of rotation, either way
      scale: 0.1 # share larger or smaller
      shift: 0.05 # share of the side, either way
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
batch_size: 32
trainer:
  epochs: 30
