# @package _global_
# If the loss does not fall to nearly nothing on one batch, the model or the loss is wrong.
defaults:
  - _self_
  - override /logger: none
trainer: {overfit: true, max_steps: 100, log_every: 10, evaluate_every: 100}
