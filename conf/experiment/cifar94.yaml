# @package _global_
# Trains on the full CIFAR-10 with the airbench recipe. Set dataset.root, or dataset.download=true.
defaults:
  - _self_
  - override /dataset: cifar
  - override /aug: alternating
  - override /model: airbench
  - override /optimizer: muon_sgd
  - override /schedule: linear

task: {label_smoothing: 0.2, tta: true}
batch_size: 2000
trainer: {epochs: 10, log_every: 25, evaluate_every: 250, checkpoint_every: 50}
