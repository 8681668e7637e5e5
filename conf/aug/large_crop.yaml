# For short runs, which learn more from large crops that resemble the validation images.
defaults: [standard, _self_]
recipe:
  crop: {_target_: pipelines.transforms.RandomResizedCrop, area: [0.6, 1.0]} # range of the crop's area, as a fraction of the image
