# @package _global_
# Segments street scenes with a decoder on a frozen DINOv2. Needs the `pretrained` extra.
# Set dataset.root.
defaults:
  - _self_
  - override /dataset: image_masks
  - override /model: pretrained
  - override /optimizer: muon
  - override /schedule: linear
dataset: {ignore_index: 11, size: 96}
model: {name: "hf://facebook/dinov2-small"}
task: {zoom: 2, coarsest_stride: 16, decoder_width: 32, detail_width: 16, backbone_rate: 0}
batch_size: 4
optimizer: {learning_rate: 0.04}
schedule: {warmup: 0.05}
trainer: {max_steps: 1200, evaluate_every: 1200}
