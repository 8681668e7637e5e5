# @package _global_
task:
  backbone_rate: 1.0 # the backbone's share of the learning rate; 0 freezes it, batch norm too
  freeze_batch_norm: false # keep the backbone's batch norm as it is while the rest learns
  frozen_share: 0.0 # freeze this share of the backbone's layers, from the input on, to save time
