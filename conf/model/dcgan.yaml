_target_: pipelines.models.DCGAN
width: 24 # channels at the finest level; each coarser level doubles them, up to 8 times this
noise: 128 # length of the generator's input noise vector
