# @package _global_
# Settings of every dataset that resizes and crops photographs of any size.
defaults: [_common, _self_]
dataset:
  normalization: vgg
  size: 224 # length in pixels of the resized side, and size of the square crop; or [height, width]
  resize: shorter # which side is resized to dataset.size, keeping the aspect ratio: shorter, longer or none
  scale: null # resize by this factor instead; null uses dataset.resize
  crop: centre # where to crop: centre, top_left or random; none pads each batch to its largest image instead
aug:
  recipe:
    crop: {_target_: pipelines.transforms.RandomResizedCrop, area: [0.08, 1.0]} # range of the crop's area, as a fraction of the image
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
batch_size: 32
