# @package _global_
# Runs a few steps eagerly, so that print() and breakpoint() work inside the task.
defaults:
  - _self_
  - override /logger: none
trainer: {eager: true, max_steps: 3}
