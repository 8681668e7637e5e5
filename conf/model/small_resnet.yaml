_target_: pipelines.models.SmallResNet
widths: [16, 32, 64, 128] # of the stem, then of each stage, which halves the image
blocks: 1 # residual convolutions in each stage
working_size: 48 # the stem halves larger images until they are this small
dropout: 0.0 # before the head
