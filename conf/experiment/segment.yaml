# @package _global_
# A U-Net on a pretrained backbone, for any dataset with masks.
# Needs the `pretrained` extra. Set dataset.root.
defaults:
  - _self_
  - override /dataset: image_masks
  - override /aug: jitter
  - override /model: pretrained
model: {name: "hf://timm/convnext_tiny.fb_in1k"}
task: {coarsest_stride: 16, decoder_width: 16, detail_width: 16, backbone_rate: 0}
optimizer: {learning_rate: 0.003}
schedule: {warmup: 0.05}
trainer: {epochs: auto, auto_epochs: 60, evaluate_every: 500}
