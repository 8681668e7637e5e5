defaults: [strong, _self_]
mix:
  _target_: pipelines.transforms.Mix
  probability: 1.0 # share of the examples mixed
  cutmix_share: 0.5 # of those, the share that get CutMix; the rest get MixUp
  mixup_alpha: 0.2 # the weight is drawn from Beta(alpha, alpha)
  cutmix_alpha: 1.0 # likewise the box's area
