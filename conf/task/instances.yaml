# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: plain_encoder
task:
  _target_: pipelines.tasks.Instances
  objective: val/mask_map # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  decoder_width: 24 # decoder channels at stride 2 (half the image size); coarser levels have more
  coarsest_stride: 32 # stride in pixels of the deepest backbone feature map that is used; deeper stages are left out
  threshold: null # minimum score of a predicted object, or {NAME:0.2} for some classes; null uses each class's with the best F1 on validation
  tta: false # test-time augmentation: average with the horizontally flipped image, which takes twice as long
