defaults: [standard, _self_]
policy:
  _target_: pipelines.transforms.RandAugment
  ops: 2 # number of random operations applied to each example
  magnitude: 9 # strength of each operation, from 0 to 30
