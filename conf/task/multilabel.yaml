# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: pipelines.tasks.Multilabel
  objective: val/map # picks the best checkpoint, stops early and ranks a sweep
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  label_field: tags # what dataset=image_table makes of its label columns
  class_weights: null # on the examples that have a tag: balanced, a list, or by name as {sea: 2}
  threshold: null # one probability for every tag; null tunes them on validation
  tta: false # average over views when not training: flip, or true for flips and small shifts
