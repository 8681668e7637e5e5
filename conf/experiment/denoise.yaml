# @package _global_
# Removes Gaussian noise with a standard deviation of 25, on the 0-255 scale.
# Set dataset.root to a folder of clean photographs.
defaults:
  - _self_
  - override /dataset: degraded
  - override /aug: turn
  - override /model: restorer
dataset: {noise: 25, size: 48}
optimizer: {learning_rate: 0.002, betas: [0.9, 0.99]}
schedule: {warmup: 0.05}
trainer: {max_steps: 1500, evaluate_every: 750, log_every: 200}
