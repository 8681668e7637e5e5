# @package _global_
# A few steps in plain Python, where print and breakpoint() work inside the task.
defaults:
  - _self_
  - override /logger: none
trainer: {eager: true, max_steps: 3}
