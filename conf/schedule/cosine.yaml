_target_: pipelines.training.Schedule
decay: cosine # how the learning rate falls after the warm-up: cosine, linear or none
warmup: 0.15 # fraction of the run in which the learning rate rises linearly to its peak
final: 0.0 # the learning rate at the end, as a fraction of the peak
