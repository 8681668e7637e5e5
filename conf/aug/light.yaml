# For runs of a few epochs, in which stronger augmentation would only slow learning.
defaults: [flip, _self_]
shift:
  _target_: pipelines.transforms.Shift
  padding: 2 # maximum shift in pixels, in each direction
