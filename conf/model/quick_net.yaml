# Only for task=classify, because it ends by pooling over the whole image.
_target_: pipelines.models.QuickNet
widths: [32, 96, 128] # channels of each stage; each stage halves the height and the width
dropout: 0.0 # dropout rate before the head (the task's last layers)
