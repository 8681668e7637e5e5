# For model=airbench and batches of 2,000: Muon for the kernels, and SGD for the rest.
_target_: pipelines.training.MuonSGD
learning_rate: 0.24 # the schedule's peak: about the share of its norm that a kernel moves a step
momentum: 0.6 # decay of the kernels' velocity
bias_share: 440.0 # batch norm's biases learn at this multiple of the rate
head_share: 22.0 # and the other variables at this one
weight_decay: 0.0167 # added to their gradients, after those multiples
