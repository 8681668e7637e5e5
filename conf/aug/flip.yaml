defaults: [none, _self_]
flip:
  _target_: pipelines.transforms.Flip
  probability: 0.5 # share of the examples mirrored
