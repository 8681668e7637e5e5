# @package _global_
defaults:
  - _self_
  - override /model: unet
task:
  _target_: pipelines.tasks.Glyph
  objective: val/l1 # picks the best checkpoint, stops early and ranks a sweep
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  skeleton: 1.0 # weight of the skeleton's loss, beside the glyph's 1
  adversarial: 0.0 # weight of the PatchGAN and its style head, such as 0.01; 0 builds neither
