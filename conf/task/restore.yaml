# @package _global_
defaults:
  - _self_
  - override /model: restorer
task:
  _target_: pipelines.tasks.Restore
  objective: val/psnr # picks the best checkpoint, stops early and ranks a sweep
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  pixel_loss: log_l2 # the logarithm of each image's squared error, as in PSNR; or l1, l2
  total_variation: 0.0 # weight of the output's total variation
  perceptual: 0.0 # weight of the distance between VGG19 features
  vgg_weights: imagenet # downloaded by Keras if perceptual is above 0; or a weights file
  vgg_layer: block3_conv3 # whose features are compared
  round_output: true # score the output as a file would hold it, in 8 bits
  luma: false # score only the luma, as upscaling papers do
  shave: 0 # leave so many pixels at each edge unscored
