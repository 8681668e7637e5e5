# @package _global_
defaults:
  - _patches
  - _self_
  - override /task: restore
  - override /model: upscaler
dataset:
  _target_: pipelines.datasets.ImagePairs
  size: 32
  input_dir: null # in the root or in its train/; null finds one named input, lr, noisy or the like
  target_dir: null # likewise: target, hr, gt, clean
  target_suffix: null # how the targets' stems end, where they share the inputs' folder
  scale: 1 # a target's size over its input's
trainer: {epochs: 200, evaluate_every: 200}
optimizer: {learning_rate: 0.003, weight_decay: 0.0}
