# @package _global_
# What every dataset of photographs of any size takes.
defaults: [_common, _self_]
dataset:
  normalization: vgg
  size: 224 # of the resized side and of the crop, or [height, width]
  resize: shorter # which side becomes size: shorter, longer or none
  scale: null # resize by this factor instead
  crop: centre # top_left, random, or none: pad each batch to its largest image
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomResizedCrop, area: [0.08, 1.0]} # share of the image
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
batch_size: 32
