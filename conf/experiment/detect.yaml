# @package _global_
# A detector over a pretrained network, for any boxes. Needs the `pretrained` extra. Give dataset.root.
defaults:
  - _self_
  - override /dataset: image_boxes
  - override /aug: mosaic
  - override /model: pretrained
dataset: {longer_side: 384}
model: {name: "hf://facebook/dinov2-small"}
task: {coarsest_stride: 16, decoder_width: 48, backbone_rate: 0}
batch_size: 4
optimizer: {learning_rate: 0.004}
schedule: {warmup: 0.05}
trainer: {epochs: 12, evaluate_every: 100_000}
