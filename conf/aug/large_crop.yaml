# Few epochs learn more from crops that look like validation's.
defaults: [standard, _self_]
recipe:
  crop: {_target_: pipelines.transforms.RandomResizedCrop, area: [0.6, 1.0]} # share of the image
