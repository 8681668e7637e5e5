# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: pipelines.tasks.Multilabel
  objective: val/map # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  label_field: tags # the field into which dataset=image_table reads its label columns
  class_weights: null # loss weight of each tag's positive examples: balanced, a list, or by name as {sea: 2}; null is 1
  threshold: null # minimum probability for predicting any tag; null tunes each tag's threshold on validation
  tta: false # test-time augmentation: false, flip, or true for flips and small shifts
