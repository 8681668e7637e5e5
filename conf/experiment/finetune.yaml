# @package _global_
# An ImageNet ResNet-18, tuned on CIFAR. Needs the `pretrained` extra. Give dataset.root.
defaults:
  - _self_
  - override /dataset: cifar
  - override /model: pretrained
model: {size: 96} # any smaller, and oneDNN takes a very slow path for the last stage's 2x2 maps
task: {backbone_rate: 0.3}
optimizer: {learning_rate: 0.003}
trainer: {epochs: 1}
