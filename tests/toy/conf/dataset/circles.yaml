# @package _global_
defaults:
  - _common
  - _annotated
  - _self_
  - override /task: circle
dataset:
  _target_: tests.toy.circle_task.CircleImages
  format: tests.toy.circle_format.FORMAT
  size: 16
