# @package _global_
# An object detector on a pretrained backbone, for any dataset with boxes.
# Needs the `pretrained` extra. Set dataset.root.
defaults:
  - _self_
  - override /dataset: image_boxes
  - override /model: pretrained
  - override /optimizer: muon
  - override /schedule: linear
model: {name: "hf://timm/convnext_atto.d2_in1k"}
task: {decoder_width: 32, backbone_rate: 0.02, frozen_through: stage1, tta: true}
batch_size: 4
optimizer: {learning_rate: 0.1}
schedule: {warmup: 0.03}
trainer: {epochs: auto, auto_epochs: 43, evaluate_every: 500}
