# @package _global_
defaults:
  - _self_
  - override /model: unet
task:
  _target_: pipelines.tasks.Glyph
  objective: val/l1 # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  skeleton: 1.0 # weight of the skeleton's loss; the glyph's loss has a weight of 1
  adversarial: 0.0 # loss weight of the PatchGAN discriminator and its style head, such as 0.01; 0 builds neither
