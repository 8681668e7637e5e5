# For masks: patches at several scales, in varied light.
defaults: [standard, _self_]
recipe:
  crop: {_target_: pipelines.transforms.RareClassCrop, scale: [0.75, 1.33]} # range of the factor
  brightness: {_target_: pipelines.transforms.Brightness, delta: 25} # levels of 255, either way
  contrast: {_target_: pipelines.transforms.Contrast, factor: [0.7, 1.4]} # its range
