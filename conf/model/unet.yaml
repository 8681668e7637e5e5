_target_: pipelines.models.StyleUNet
width: 8 # channels at the finest level; each coarser level doubles them, up to 8 times this
embedding: 32 # length of each style's embedding vector
