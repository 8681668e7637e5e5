# @package _global_
# A detector over a pretrained network, for any boxes. Needs the `pretrained` extra. Give dataset.root.
defaults:
  - _self_
  - override /dataset: image_boxes
  - override /aug: mosaic
  - override /model: pretrained
dataset: {longer_side: 384}
model: {name: "hf://timm/convnext_tiny.fb_in1k"}
task: {coarsest_stride: 16, decoder_width: 48, backbone_rate: 0}
batch_size: 4
optimizer: {learning_rate: 0.002}
schedule: {warmup: 0.05}
trainer: {epochs: 20, evaluate_every: 100_000}
