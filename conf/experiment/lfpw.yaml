# @package _global_
# Predicts 68 facial landmarks on the LFPW dataset. Set dataset.root.
defaults:
  - _self_
  - override /dataset: landmarks
trainer: {epochs: 100, evaluate_every: 260}
