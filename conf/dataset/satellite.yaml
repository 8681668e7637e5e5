# @package _global_
# image_masks for images seen from above, which have no way up.
defaults: [image_masks, _self_]
dataset:
  _target_: pipelines.datasets.Satellite
aug:
  recipe:
    turn: {_target_: pipelines.transforms.QuarterTurn} # by 0, 90, 180 or 270 degrees
