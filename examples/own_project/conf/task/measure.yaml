# @package _global_
defaults:
  - _self_
  - override /model: two_layers
task:
  _target_: shapes.Measure
  objective: val/error
  direction: minimize
