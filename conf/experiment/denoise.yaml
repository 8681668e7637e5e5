# @package _global_
# Removing Gaussian noise of deviation 25. Give dataset.root: clean photographs.
defaults:
  - _self_
  - override /dataset: degraded
  - override /aug: turn
  - override /model: restorer
dataset: {noise: 25, size: 48}
optimizer: {learning_rate: 0.002, betas: [0.9, 0.99]}
schedule: {warmup: 0.05}
trainer: {max_steps: 1500, evaluate_every: 750, log_every: 200}
