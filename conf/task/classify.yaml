# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: pipelines.tasks.Classify
  objective: val/accuracy # picks the best checkpoint, stops early and ranks a sweep
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  label_smoothing: 0.1 # share of each label spread over all classes
  class_weights: null # balanced, a list, or weights by name such as {cat: 2}
  tta: false # average over views when not training: flip, or true for flips and small shifts
