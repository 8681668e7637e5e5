# @package _global_
defaults:
  - _patches
  - _self_
  - override /task: restore
  - override /model: upscaler
dataset:
  _target_: pipelines.datasets.ImagePairs
  size: 32
  input_dir: null # the input folder in the root or in train/; null finds a name such as input, lr or noisy
  target_dir: null # the target folder in the root or in train/; null finds a name such as target, hr, gt or clean
  target_suffix: null # the end of a target's file stem, if targets share the inputs' folder; null detects it
  scale: 1 # the upscaling factor: a target's height and width divided by its input's
trainer: {epochs: 200, evaluate_every: 200}
optimizer: {learning_rate: 0.003, weight_decay: 0.0}
