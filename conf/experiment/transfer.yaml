# @package _global_
# An ImageNet ResNet-50, tuned on any class folders. Needs the `pretrained` extra. Give dataset.root.
defaults:
  - _self_
  - override /dataset: image_folder
  - override /aug: large_crop
  - override /model: pretrained
model: {name: "hf://timm/resnet50.a1_in1k"}
task: {frozen_share: 0.81, freeze_batch_norm: true, backbone_rate: 0.02} # only the last stage learns
optimizer: {learning_rate: 0.005}
batch_size: 16
trainer: {epochs: 3}
