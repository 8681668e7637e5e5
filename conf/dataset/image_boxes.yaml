# @package _global_
# Bounding boxes from COCO JSON, YOLO text files, Pascal VOC XML, LabelMe JSON or a table.
# Images are letterboxed to the input size. If dataset.size is null, that size has their aspect ratio.
defaults:
  - _common
  - _annotated
  - _self_
  - override /task: detect
dataset:
  _target_: pipelines.datasets.ImageBoxes
  longer_side: null # the input size's longer side in pixels, if dataset.size is null; null chooses it from the box sizes
aug:
  recipe:
    crop: {_target_: pipelines.transforms.ScaleJitter} # rescale by a random factor from 0.75 to 1.33
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
batch_size: 8
optimizer: {learning_rate: 0.004}
trainer: {epochs: 20}
