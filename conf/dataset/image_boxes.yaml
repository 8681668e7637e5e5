# @package _global_
# Boxes from COCO's JSON, YOLO's text files, Pascal VOC's XML, LabelMe's JSON or a table.
defaults:
  - _common
  - _annotated
  - _self_
  - override /task: detect
dataset:
  _target_: pipelines.datasets.ImageBoxes
  longer_side: null # of a frame in the images' proportions, if size is null; null suits the boxes
aug:
  recipe:
    crop: {_target_: pipelines.transforms.ScaleJitter} # by a factor from 0.75 to 1.33
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
batch_size: 8
optimizer: {learning_rate: 0.004}
trainer: {epochs: 20}
