# For model=airbench and batches of 2,000: Muon for the convolution kernels, and SGD for the rest.
_target_: pipelines.training.MuonSGD
learning_rate: 0.24 # the schedule's peak; roughly the fraction of its norm by which a kernel moves in a step
momentum: 0.6 # momentum of the convolution kernels
bias_share: 440.0 # learning rate multiplier for batch norm's biases
head_share: 22.0 # learning rate multiplier for the other SGD variables, such as the head's weights
weight_decay: 0.0167 # L2 decay of the SGD variables, added to their gradients after those multipliers
