# @package _global_
defaults:
  - _self_
  - override /model: dcgan
  - override /optimizer: adam_gan
  - override /schedule: constant
task:
  _target_: pipelines.tasks.Gan
  objective: val/swd # picks the best checkpoint, stops early and ranks a sweep
  direction: ${direction_of:${task.objective}} # or maximize, minimize
  conditional: null # true: on the tags or the classes; null: on the tags, if the data has any
  augment_both: true # augment real and generated images alike; false lets the generator learn it
  features: null # a name as for model=pretrained, which adds val/frechet_NAME and val/kernel_NAME
  feature_size: 224 # the side to which images are resized for that network
batch_size: 32
loader:
  normalization: signed
  images_are_targets: true
trainer:
  epochs: 25
  average_decay: 0.995
