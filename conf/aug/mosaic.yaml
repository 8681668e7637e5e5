# For detection: some examples become a crop from a mosaic of four images.
defaults: [standard, _self_]
mosaic:
  _target_: pipelines.transforms.Mosaic
  probability: 0.5 # fraction of the examples that become a mosaic
