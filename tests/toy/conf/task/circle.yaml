# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: small_resnet
task:
  _target_: tests.toy.circle_task.FindCircle
  objective: val/loss
  direction: minimize
