# For segmentation: crops at several scales, with random brightness and contrast.
defaults: [standard, _self_]
recipe:
  crop: {_target_: pipelines.transforms.RareClassCrop, scale: [0.75, 1.33]} # range of the crop's size, relative to the input size
  brightness: {_target_: pipelines.transforms.Brightness, delta: 25} # maximum change up or down, on the 0-255 scale
  contrast: {_target_: pipelines.transforms.Contrast, factor: [0.7, 1.4]} # range of the contrast factor
