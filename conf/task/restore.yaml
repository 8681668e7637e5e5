# @package _global_
defaults:
  - _self_
  - override /model: restorer
task:
  _target_: pipelines.tasks.Restore
  objective: val/psnr # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  pixel_loss: log_l2 # l1, l2, or log_l2, which is the logarithm of each image's squared error, as in PSNR
  total_variation: 0.0 # loss weight of the output's total variation
  perceptual: 0.0 # weight of the perceptual loss, which is the distance between VGG19 features
  vgg_weights: imagenet # imagenet, which Keras downloads if perceptual is above 0, or a weights file
  vgg_layer: block3_conv3 # the VGG19 layer whose features the perceptual loss compares
  round_output: true # round the output to 8 bits before scoring it, as saving it to a file would
  luma: false # score only the luma (Y) channel, as super-resolution papers do
  shave: 0 # number of pixels at each edge that are not scored
