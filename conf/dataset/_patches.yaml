# @package _global_
# Settings of every dataset that trains on patches (random crops of larger images).
defaults: [_common, _self_]
dataset:
  size: 64 # size of an input patch in pixels: one number for a square, or [height, width]
  whole_images: true # validate on whole images; false validates on a centre crop of dataset.size
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomCrop} # a crop of the input size, at a random position
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
loader:
  val_batch_size: 4
batch_size: 8
