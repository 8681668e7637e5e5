# @package _global_
task:
  backbone_rate: 1.0 # learning rate multiplier for the backbone; 0 freezes it, including its batch norm
  freeze_batch_norm: false # freeze the backbone's batch norm layers while its other layers train
  frozen_through: null # freeze the backbone up to and including stem, stage1, stage2, stage3 or stage4; null freezes no stage
  frozen_share: 0.0 # alternatively, freeze this fraction of the backbone's layers, counted from the input
  cached_views: 0 # with backbone_rate=0, precompute the features of this many augmented views of each image; 0 does not
