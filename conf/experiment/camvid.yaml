# @package _global_
# Street scenes, with a U-Net over ResNet-18. Needs the `pretrained` extra. Give dataset.root.
defaults:
  - _self_
  - override /dataset: image_masks
  - override /model: pretrained
dataset: {ignore_index: 11, size: 96}
task: {zoom: 2, coarsest_stride: 16, decoder_width: 32, backbone_rate: 0.5}
batch_size: 4
optimizer: {learning_rate: 0.002}
schedule: {warmup: 0.05}
trainer: {max_steps: 2400, evaluate_every: 2400}
