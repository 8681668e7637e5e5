defaults: [none, _self_]
flip:
  _target_: pipelines.transforms.Flip
  probability: 0.5 # fraction of the examples that are flipped horizontally
