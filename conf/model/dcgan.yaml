_target_: pipelines.models.DCGAN
width: 24 # features at the finest level; each coarser one doubles them, up to 8 times
noise: 128 # length of the generator's input
