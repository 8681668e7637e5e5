# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: pipelines.tasks.Classify
  objective: val/accuracy # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  label_smoothing: 0.1 # fraction of each label's probability that is spread evenly over all classes
  class_weights: null # loss weights: balanced, a list, or by class name as {cat: 2}; null weights all classes equally
  tta: false # test-time augmentation: false, flip, or true for flips and small shifts
