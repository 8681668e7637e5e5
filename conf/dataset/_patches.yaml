# @package _global_
# What every dataset that trains on patches takes.
defaults: [_common, _self_]
dataset:
  size: 64 # the side of a training patch of the input, or [height, width]
  whole_images: true # validate on whole images; false takes their centres at size
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # the frame, at a random place
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
loader:
  val_batch_size: 4
batch_size: 8
