# @package _global_
# Writes a profiler trace to profile/ in the run folder, for XProf or TensorBoard.
defaults:
  - _self_
  - override /logger: none
trainer: {profile: true, max_steps: 12}
