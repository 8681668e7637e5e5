defaults: [standard, _self_]
policy:
  _target_: pipelines.transforms.RandAugment
  ops: 2 # for each example
  magnitude: 9 # from 0 to 30
