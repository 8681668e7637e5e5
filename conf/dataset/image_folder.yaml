# @package _global_
defaults:
  - _photographs
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageFolder
  folder_rules: 2 # 1 is release 0.2's: fewer image types, and splits only by their exact names
