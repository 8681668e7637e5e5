defaults: [strong, _self_]
mix:
  _target_: pipelines.transforms.Mix
  probability: 1.0 # fraction of the examples that are mixed with another
  cutmix_share: 0.5 # fraction of the mixed examples that get CutMix; the others get MixUp
  mixup_alpha: 0.2 # MixUp's blending weight is drawn from Beta(alpha, alpha)
  cutmix_alpha: 1.0 # the area of CutMix's box, as a fraction of the image, is drawn from Beta(alpha, alpha)
