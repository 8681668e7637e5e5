defaults: [standard, _self_]
distort:
  _target_: pipelines.transforms.ColorDistort
  brightness: 32 # maximum change up or down, on the 0-255 scale
  saturation: [0.5, 1.5] # range of the saturation factor
  contrast: [0.5, 1.5] # range of the contrast factor
  hue: 0.2 # maximum shift in each direction, as a fraction of the colour wheel
noise:
  _target_: pipelines.transforms.Noise
  deviation: 0.1 # standard deviation of the Gaussian noise, on the 0-1 scale
clip:
  _target_: pipelines.transforms.Clip
