# @package _global_
defaults:
  - _patches
  - _self_
  - override /task: restore
  - override /model: upscaler
dataset:
  _target_: pipelines.datasets.Degraded
  size: 32
  target_dir: null # the folder of clean images, if there are others; . is all, and null asks in doubt
  scale: 1 # shrink by this whole factor, with Pillow's bicubic
  blur: 0 # then blur by a Gaussian of this deviation in pixels, or one from [low, high]
  noise: null # then add noise, likewise, out of 255; null is 25 where nothing else degrades
trainer: {epochs: 200, evaluate_every: 200}
optimizer: {learning_rate: 0.003, weight_decay: 0.0}
