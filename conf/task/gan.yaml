# @package _global_
defaults:
  - _self_
  - override /model: dcgan
  - override /optimizer: adam_gan
  - override /schedule: constant
task:
  _target_: pipelines.tasks.Gan
  objective: val/swd # the metric that picks the best checkpoint, stops training early and ranks a sweep
  direction: ${direction_of:${task.objective}} # maximize or minimize; by default it follows from the objective
  conditional: null # true conditions on the tags or the classes, and false on nothing; null uses tags if the data has any
  augment_both: true # augment real and generated images alike; with false, the generator learns to draw the augmentations
  # val/frechet_NAME and val/kernel_NAME are the formulas of FID and KID, on that network's features.
  features: null # a network, named as for model=pretrained, for val/frechet_NAME and val/kernel_NAME; null omits them
  feature_size: 224 # size in pixels to which images are resized for that network
batch_size: 32
loader:
  normalization: signed
  images_are_targets: true
trainer:
  epochs: 25
  average_decay: 0.995
