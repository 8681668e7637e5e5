# @package _global_
# A GAN that generates faces, at half the default image size. Set dataset.root.
defaults:
  - _self_
  - override /dataset: anime_faces
dataset: {size: 32}
model: {width: 40}
trainer: {epochs: 50, evaluate_every: 425}
