defaults: [adamw, _self_]
learning_rate: 0.0005
weight_decay: 0.0
betas: [0.5, 0.999]
