# @package _global_
# The full CIFAR-10 with airbench's widths and views. Give dataset.root, or dataset.download=true.
defaults:
  - _self_
  - override /dataset: cifar
  - override /aug: alternating
  - override /model: quick_net
  - override /optimizer: muon
  - override /schedule: linear

model: {widths: [64, 256, 256]}
task: {label_smoothing: 0.2, tta: true}
batch_size: 250
trainer: {epochs: 10, evaluate_every: 2000, checkpoint_every: 200}
