# With task=segment, this is the classic U-Net.
_target_: pipelines.models.PlainEncoder
widths: [8, 16, 32, 64, 128] # of each stage; all but the first halve the image
dropout: 0.0 # before the head
