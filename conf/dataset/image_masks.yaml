# @package _global_
defaults:
  - _patches
  - _annotated
  - _self_
  - override /task: segment
dataset:
  _target_: pipelines.datasets.ImageMasks
  size: 128
  image_dir: null # in the root or in its train/; null finds images or the like; or [one a band]
  mask_dir: null # likewise: masks, labels, annotations, SegmentationClass
  mask_suffix: null # how the masks' stems end, where an image has several or they share its folder
  mask_table: null # a CSV file of run lengths; null finds one if there is no folder of masks
  run_order: null # whether those run along rows or columns; null is columns, and asks in doubt
  mask_values: null # of a palette, the indices or the colours; null is indices, and asks in doubt
  ignore_index: null # the id that is left out of the loss and the metrics; null is 255, 65535 and -1
  mask_threshold: null # for black and white masks with grey edges: the level from which it is white
  shorter_side: null # first resize every image so that its shorter side is this
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RareClassCrop} # a patch, which often holds a rare class
trainer: {epochs: 20}
