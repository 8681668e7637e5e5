defaults: [standard, _self_]
distort:
  _target_: pipelines.transforms.ColorDistort
  brightness: 32 # levels out of 255, either way
  saturation: [0.5, 1.5] # range of the factor
  contrast: [0.5, 1.5] # range of the factor
  hue: 0.2 # turns of the colour wheel, either way
noise:
  _target_: pipelines.transforms.Noise
  deviation: 0.1 # on the 0-1 scale
clip:
  _target_: pipelines.transforms.Clip
