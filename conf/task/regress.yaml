# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: pipelines.tasks.Regress
  objective: val/mae # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  label_field: value # the field into which dataset=image_table reads its label columns
