_target_: pipelines.models.SmallResNet
widths: [16, 32, 64, 128] # channels of the stem, then of each stage; each stage halves the height and the width
blocks: 1 # number of residual convolutions in each stage
working_size: 48 # the stem halves an image until its shorter side has at most this many pixels
dropout: 0.0 # dropout rate before the head (the task's last layers)
