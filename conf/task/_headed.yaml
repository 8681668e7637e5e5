# @package _global_
task:
  backbone_rate: 1.0 # the backbone's share of the learning rate; 0 freezes it, batch norm too
  freeze_batch_norm: false # keep the backbone's batch norm as it is while the rest learns
  frozen_through: null # freeze the backbone up to the end of stem, stage1, stage2, stage3 or stage4
  frozen_share: 0.0 # or freeze this share of its layers, from the input on
  cached_views: 0 # with backbone_rate=0, compute this many augmented views' features once
