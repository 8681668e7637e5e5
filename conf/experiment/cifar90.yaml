# @package _global_
# Reaches 90% accuracy on the full CIFAR-10 in a few minutes on a CPU.
# Set dataset.root, or dataset.download=true.
defaults:
  - _self_
  - override /dataset: cifar
  - override /aug: light
  - override /model: quick_net
  - override /optimizer: muon
  - override /schedule: linear
task: {label_smoothing: 0.2}
batch_size: 250
trainer: {epochs: 12, evaluate_every: 800}
