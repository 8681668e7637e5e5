# @package _global_
# Trains on one batch. If the loss does not fall to nearly 0, the model or the loss has a bug.
defaults:
  - _self_
  - override /logger: none
trainer: {overfit: true, max_steps: 100, log_every: 10, evaluate_every: 100}
