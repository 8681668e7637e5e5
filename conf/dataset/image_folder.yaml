# @package _global_
defaults:
  - _photographs
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageFolder
