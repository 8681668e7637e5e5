# @package _global_
defaults:
  - _patches
  - _annotated
  - _self_
  - override /task: segment
dataset:
  _target_: pipelines.datasets.ImageMasks
  size: 128
  image_dir: null # the image folder in the root or in train/, or [a folder for each band]; null finds a name such as images
  mask_dir: null # the mask folder in the root or in train/; null finds masks, labels, annotations or SegmentationClass
  mask_suffix: null # the end of a mask's file stem, such as _mask, if masks are beside the images or each has several; null detects it
  mask_table: null # a CSV file of run-length encoded (RLE) masks; null finds one if there is no mask folder
  run_order: null # whether the run lengths go along rows or columns; null is columns, but stops and asks if that looks wrong
  mask_values: null # what gives a mask's classes: palette indices, or colours; null is indices, but stops and asks if unclear
  ignore_index: null # the mask value that the loss and the metrics ignore; null ignores 255, 65535 and -1
  mask_threshold: null # make masks binary, with values from this one up as foreground (128 for grey edges); null does not
  shorter_side: null # first resize every image so that its shorter side has this many pixels; null does not resize
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RareClassCrop} # a random patch, which is often placed to include a rare class
trainer: {epochs: 20}
