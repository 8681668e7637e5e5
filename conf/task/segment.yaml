# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: plain_encoder
task:
  _target_: pipelines.tasks.Segment
  # auto is val/foreground_iou if one class has over 80% of the pixels, and otherwise val/miou.
  objective: auto # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  decoder_width: 16 # decoder channels at stride 2 (half the image size); coarser levels have more
  coarsest_stride: 32 # stride in pixels of the deepest backbone feature map that is used; deeper stages are left out
  zoom: 1 # factor by which images are enlarged for the backbone: 1, 2 or 4
  detail_width: 0 # channels of a fine feature map learned from the image, for a backbone with only coarse ones; 0 adds none
  dice: 1.0 # weight of the Dice loss; the cross-entropy has a weight of 1
  class_weights: null # loss weights: balanced, a list, or by class name as {car: 2}; null weights all classes equally
  tta: false # test-time augmentation: false, flip, or true for flips and a small shift
  threshold: null # a pixel is foreground if its probability of not being background reaches this; null takes the likeliest class
  probabilities: false # make predict and exports also return each class's probability
