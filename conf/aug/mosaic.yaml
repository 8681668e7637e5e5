# For boxes: some examples become a window on four images.
defaults: [standard, _self_]
mosaic:
  _target_: pipelines.transforms.Mosaic
  probability: 0.5 # share of the examples that do
