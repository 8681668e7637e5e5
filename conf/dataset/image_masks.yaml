# @package _global_
defaults:
  - _patches
  - _self_
  - override /task: segment
dataset:
  _target_: pipelines.datasets.ImageMasks
  size: 128
  image_dir: null # in the root or in its train/; null finds one named images or the like
  mask_dir: null # likewise: masks, labels, annotations, SegmentationClass
  ignore_index: 255 # left out of the loss and the metrics, and what padding and warps fill with
  mask_threshold: null # for black and white masks with grey edges: the level from which it is white
  shorter_side: null # first resize every image so that its shorter side is this
trainer: {epochs: 20}
