# quick_net with GELU, quick batch-norm statistics and small logits, for optimizer=muon_sgd.
_target_: pipelines.models.Airbench
widths: [64, 256, 256] # of each stage, which halves the image
dropout: 0.0 # before the head
