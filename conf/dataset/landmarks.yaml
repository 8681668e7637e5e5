# @package _global_
defaults:
  - _lists
  - _self_
  - override /task: landmarks
dataset:
  _target_: pipelines.datasets.Landmarks
  channels: 1
  normalization: standardize
  size: 96 # the input size in pixels: one number for a square, or [height, width]; null is the first image's size
  coordinates: normalized # normalized (0 and 1 are the image's edges), or pixels (from its top-left corner)
  mirror_map: null # for each point, the index that it gets in a horizontal flip; null is iBUG's for 68 points, else no flips
  skip_columns: null # columns to skip between the path and the points; null is 0, but stops and asks if they look like a box
  missing_point: null # -1 -1 always marks a missing point; 0 makes 0 0 do so too, and -1 does not; null stops and asks if unclear
aug:
  recipe:
    affine:
      _target_: pipelines.transforms.Affine
      degrees: 15 # maximum rotation in degrees, in each direction
      scale: 0.1 # maximum change of size, as a fraction: 0.1 scales by 0.9 to 1.1
      shift: 0.05 # maximum shift in each direction, as a fraction of the width or the height
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
batch_size: 32
trainer:
  epochs: 30
