# @package _global_
defaults:
  - _patches
  - _self_
  - override /task: restore
  - override /model: upscaler
dataset:
  _target_: pipelines.datasets.Degraded
  size: 32
  target_dir: null # the folder of clean images, or . for all; null detects it, or stops and asks
  scale: 1 # to make the input, first shrink the image by this integer factor, with Pillow's bicubic
  blur: 0 # then apply a Gaussian blur with this standard deviation in pixels, or with one drawn from [low, high]
  # With noise null, it is 25 if scale is 1 and blur is 0, and otherwise 0.
  noise: null # then add Gaussian noise with this standard deviation on the 0-255 scale, or one from [low, high]
trainer: {epochs: 200, evaluate_every: 200}
optimizer: {learning_rate: 0.003, weight_decay: 0.0}
