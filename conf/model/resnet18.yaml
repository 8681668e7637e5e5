_target_: pipelines.models.ResNet
depth: 18 # or 50
dropout: 0.0 # before the head
