_target_: pipelines.models.Restorer
width: 32 # features in every layer
blocks: 3 # residual blocks of two convolutions
