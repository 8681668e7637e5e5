defaults: [standard, _self_]
recipe:
  turn: {_target_: pipelines.transforms.QuarterTurn} # a random rotation by 0, 90, 180 or 270 degrees
