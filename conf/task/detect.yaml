# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: plain_encoder
task:
  _target_: pipelines.tasks.Detect
  objective: val/map # picks the best checkpoint, stops early and ranks a sweep
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  decoder_width: 24 # the head has twice as many features at the stride 8
  finest_stride: 8 # pixels from one cell to the next; 4 suits tiny objects
  coarsest_stride: 32 # the backbone's deeper stages are left out
  threshold: null # the score that a box needs; null is the one with the best F1 on validation
  nms_iou: 0.5 # a box that overlaps a better one of its class by more is dropped
  max_detections: 300 # in one image or tile
  tta: false # average with the mirror image when not training, in twice the time
