_target_: pipelines.training.AdamW
learning_rate: 0.004 # the schedule's peak
weight_decay: 0.05 # times the rate, each step; spares biases and batch norm
betas: [0.9, 0.999] # decay of the gradient's mean and of its square
