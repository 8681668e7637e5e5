# @package _global_
defaults:
  - _headed
  - _self_
  - override /model: plain_encoder
task:
  _target_: pipelines.tasks.Segment
  objective: auto # val/foreground_iou where one class has 80% of the pixels, else val/miou
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  decoder_width: 16 # features at half the image's size; coarser levels have more
  coarsest_stride: 32 # the backbone's deeper stages are left out
  zoom: 1 # enlarge the images 2 or 4 times for the backbone
  detail_width: 0 # features learned from the image itself, for a backbone whose maps are coarse
  dice: 1.0 # weight of the Dice loss, beside the cross-entropy's 1
  class_weights: null # balanced, a list, or weights by name such as {car: 2}
  tta: false # average over views when not training: flip, or true for flips and a small shift
  threshold: null # the probability of not being background that a pixel needs; null takes the likeliest
  probabilities: false # predict and exports also give each class's probability
