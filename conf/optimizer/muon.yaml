# For networks whose convolutions feed batch norm: each kernel turns, and keeps its norm.
_target_: pipelines.training.Muon
learning_rate: 0.08 # the schedule's peak: about the share of its norm that a kernel moves a step
momentum: 0.6 # decay of the kernels' velocity
adam_share: 0.125 # the other variables learn by Adam, at this share of the rate
weight_decay: 0.0 # times the rate, each step; it reaches only dense layers
