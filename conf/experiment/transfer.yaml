# @package _global_
# A linear probe on DINOv2, for classes, tags or numbers. Needs the `pretrained` extra. Give dataset.root.
defaults:
  - _self_
  - override /dataset: image_folder
  - override /aug: none
  - override /model: pretrained
dataset: {size: 224, resize_filter: bicubic} # enlarged by bilinear, small images score worse
model: {name: "hf://facebook/dinov2-small"}
task: {backbone_rate: 0, cached_views: 4} # with aug=none the views agree, and cost as much as one
optimizer: {learning_rate: 0.001, weight_decay: 2.0}
batch_size: 32
trainer: {epochs: 50, evaluate_every: 100_000, log_every: 100}
