# @package _global_
# 68 landmarks on LFPW's faces. Give dataset.root.
defaults:
  - _self_
  - override /dataset: landmarks
trainer: {epochs: 100, evaluate_every: 260}
