defaults: [standard, _self_]
policy:
  _target_: pipelines.transforms.TrivialAugment
erase:
  _target_: pipelines.transforms.Erase
  probability: 0.25 # fraction of the examples in which a random rectangle is erased
  area: [0.02, 0.33] # range of the rectangle's area, as a fraction of the image
  aspect: [0.3, 3.3] # range of the rectangle's aspect ratio (height / width)
