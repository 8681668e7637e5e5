# For networks with batch norm after their convolutions. An update changes the direction of each
# convolution kernel, and keeps its norm.
_target_: pipelines.training.Muon
learning_rate: 0.08 # the schedule's peak; roughly the fraction of its norm by which a kernel moves in a step
momentum: 0.6 # momentum of the convolution kernels
adam_share: 0.125 # all other variables use Adam, with the learning rate times this factor
weight_decay: 0.0 # decoupled weight decay, times the learning rate in each step; it affects only dense layers
