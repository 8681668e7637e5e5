_target_: pipelines.models.Restorer
width: 32 # channels in every layer
blocks: 3 # number of residual blocks, each with two convolutions
