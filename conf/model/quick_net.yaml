# For task=classify alone: it ends by pooling over the whole image.
_target_: pipelines.models.QuickNet
widths: [32, 96, 128] # of each stage, which halves the image
dropout: 0.0 # before the head
