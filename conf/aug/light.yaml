# For a few epochs, in which more would only slow the learning.
defaults: [flip, _self_]
shift:
  _target_: pipelines.transforms.Shift
  padding: 2 # pixels, either way
