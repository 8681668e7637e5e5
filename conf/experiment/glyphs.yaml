# @package _global_
# Redraws glyphs in each font style, at a quarter of the default image size. Set dataset.root.
defaults:
  - _self_
  - override /dataset: fonts
dataset: {scale_size: 70, crop_size: 64}
model: {width: 24}
batch_size: 16
trainer: {epochs: 30, evaluate_every: 320}
