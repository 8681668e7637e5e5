_target_: pipelines.models.Upscaler
width: 24 # channels in every layer
blocks: 6 # number of residual blocks, each with two convolutions
