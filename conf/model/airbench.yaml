# model=quick_net with GELU, fast-moving batch norm statistics and small logits.
# It is meant for optimizer=muon_sgd.
_target_: pipelines.models.Airbench
widths: [64, 256, 256] # channels of each stage; each stage halves the height and the width
dropout: 0.0 # dropout rate before the head (the task's last layers)
