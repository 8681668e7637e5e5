_target_: pipelines.training.AdamW
learning_rate: 0.004 # the peak of the learning rate schedule
weight_decay: 0.05 # decoupled weight decay, times the learning rate in each step; not for biases and batch norm
betas: [0.9, 0.999] # decay rates of the moving averages of the gradient and of its square
