# @package _global_
# Instance segmentation on a pretrained backbone, for any dataset with an outline for each object.
# Needs the `pretrained` extra. Set dataset.root.
defaults:
  - _self_
  - override /dataset: image_instances
  - override /aug: jitter
  - override /model: pretrained
  - override /optimizer: muon
  - override /schedule: linear
model: {name: "hf://timm/convnext_atto.d2_in1k"}
task: {backbone_rate: 0.05, frozen_through: stage1, tta: true}
optimizer: {learning_rate: 0.1}
schedule: {warmup: 0.03}
trainer: {epochs: auto, auto_epochs: 50, evaluate_every: 500}
