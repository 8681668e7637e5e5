_target_: pipelines.models.ResNet
depth: 18 # number of layers: 18 or 50
dropout: 0.0 # dropout rate before the head (the task's last layers)
