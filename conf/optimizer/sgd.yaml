_target_: pipelines.training.SGD
learning_rate: 0.1 # the peak of the learning rate schedule
weight_decay: 0.005 # decoupled, times the learning rate in each step; with momentum 0.9, 0.005 is like an L2 decay of 0.0005
momentum: 0.9 # momentum factor: the decay of the velocity in each step
nesterov: true # use Nesterov momentum
