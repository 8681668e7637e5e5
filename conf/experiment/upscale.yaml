# @package _global_
# Doubling an image's size, scored as the papers do. Give dataset.root: clean photographs.
defaults:
  - _self_
  - override /dataset: degraded
  - override /aug: turn
dataset: {scale: 2, size: 24}
task: {luma: true, shave: 2}
optimizer: {learning_rate: 0.004, betas: [0.9, 0.99]}
schedule: {warmup: 0.05}
trainer: {max_steps: 18000, evaluate_every: 6000, log_every: 200}
