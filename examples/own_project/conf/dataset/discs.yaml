# @package _global_
defaults:
  - _common
  - _self_
  - override /task: measure
dataset:
  _target_: shapes.Discs
  root: .
batch_size: 8
trainer: {epochs: 60, evaluate_every: 70}
optimizer: {learning_rate: 0.02}
