# @package _global_
# Fine-tunes an ImageNet ResNet-18 on CIFAR. Needs the `pretrained` extra. Set dataset.root.
defaults:
  - _self_
  - override /dataset: cifar
  - override /model: pretrained
model: {size: 96} # enlarge the images, because the network was trained on larger ones than CIFAR's
task: {backbone_rate: 0.3}
optimizer: {learning_rate: 0.003}
trainer: {epochs: 1}
