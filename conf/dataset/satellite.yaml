# @package _global_
# dataset=image_masks for images taken from above, which can be rotated freely.
defaults: [image_masks, _self_]
dataset:
  _target_: pipelines.datasets.Satellite
aug:
  recipe:
    turn: {_target_: pipelines.transforms.QuarterTurn} # a random rotation by 0, 90, 180 or 270 degrees
