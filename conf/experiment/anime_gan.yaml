# @package _global_
# Generating faces, at half the usual side. Give dataset.root.
defaults:
  - _self_
  - override /dataset: anime_faces
dataset: {size: 32}
model: {width: 40}
trainer: {epochs: 50, evaluate_every: 425}
