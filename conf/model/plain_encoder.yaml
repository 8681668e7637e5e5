# With task=segment, this is the classic U-Net.
_target_: pipelines.models.PlainEncoder
widths: [8, 16, 32, 64, 128] # channels of each stage; each stage after the first halves the height and the width
dropout: 0.0 # dropout rate before the head (the task's last layers)
