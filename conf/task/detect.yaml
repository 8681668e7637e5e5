# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: plain_encoder
task:
  _target_: pipelines.tasks.Detect
  objective: val/map # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  decoder_width: 24 # base number of decoder channels; at stride 8, the decoder and the head have twice as many
  finest_stride: 8 # stride of the prediction grid in pixels: 4, 8 or 16; 4 suits tiny objects
  coarsest_stride: 32 # stride in pixels of the deepest backbone feature map that is used; deeper stages are left out
  threshold: null # minimum score of a predicted box, or {NAME:0.2} for some classes; null uses each class's with the best F1 on validation
  nms_iou: 0.5 # IoU threshold of non-maximum suppression (NMS): a box that overlaps a better one of its class by more is dropped
  max_detections: 300 # maximum number of predicted boxes in one image or tile
  tta: false # test-time augmentation: average with the horizontally flipped image, which takes twice as long
