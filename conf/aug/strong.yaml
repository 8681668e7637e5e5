defaults: [standard, _self_]
policy:
  _target_: pipelines.transforms.TrivialAugment
erase:
  _target_: pipelines.transforms.Erase
  probability: 0.25 # share of the examples that lose a box
  area: [0.02, 0.33] # the box's share of the image
  aspect: [0.3, 3.3] # its height over its width
