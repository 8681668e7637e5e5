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
  tta: false # average over views when not training: flip, or true for flips and small shifts
