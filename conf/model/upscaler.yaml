_target_: pipelines.models.Upscaler
width: 24 # features in every layer
blocks: 6 # residual blocks of two convolutions
