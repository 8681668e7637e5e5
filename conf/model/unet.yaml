_target_: pipelines.models.StyleUNet
width: 8 # features at the finest level; each coarser one doubles them, up to 8 times
embedding: 32 # length of a style's code
