# @package _global_
# An ImageNet ResNet-18, tuned on CIFAR. Needs the `pretrained` extra. Give dataset.root.
defaults:
  - _self_
  - override /dataset: cifar
  - override /model: pretrained
model: {size: 96} # the network was trained on larger images than CIFAR's
task: {backbone_rate: 0.3}
optimizer: {learning_rate: 0.003}
trainer: {epochs: 1}
