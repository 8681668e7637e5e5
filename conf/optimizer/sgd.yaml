_target_: pipelines.training.SGD
learning_rate: 0.1 # the schedule's peak
weight_decay: 0.005 # times the rate, each step, outside the momentum: like 0.0005 inside it
momentum: 0.9 # decay of the velocity
nesterov: true # look ahead along the velocity
