# @package _global_
# 2x super-resolution, scored as in the papers: on the luma, without a 2-pixel border.
# Set dataset.root to a folder of clean photographs.
defaults:
  - _self_
  - override /dataset: degraded
  - override /aug: turn
dataset: {scale: 2, size: 24}
task: {luma: true, shave: 2}
optimizer: {learning_rate: 0.004, betas: [0.9, 0.99]}
schedule: {warmup: 0.05}
trainer: {max_steps: 18000, evaluate_every: 6000, log_every: 200}
