# @package _global_
# A linear probe on DINOv2, for classification, multi-label classification or regression.
# Needs the `pretrained` extra. Set dataset.root.
defaults:
  - _self_
  - override /dataset: image_folder
  - override /aug: none
  - override /model: pretrained
dataset: {size: 224, resize_filter: bicubic} # small images score worse if they are enlarged with bilinear
model: {name: "hf://facebook/dinov2-small"}
task: {backbone_rate: 0, cached_views: 4} # with aug=none the four views are identical, and are computed only once
optimizer: {learning_rate: 0.001, weight_decay: 2.0}
batch_size: 32
trainer: {epochs: 50, evaluate_every: 100_000, log_every: 100}
