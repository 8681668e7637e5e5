# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: pipelines.tasks.Landmarks
  objective: val/nme # picks the best checkpoint, stops early and ranks a sweep
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  eye_corners: null # the points whose distance is the unit; null: 36 and 45 of 68, else the diagonal
  failure_threshold: 0.08 # a face with a larger error counts in val/failure_rate
