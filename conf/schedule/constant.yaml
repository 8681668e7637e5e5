_target_: pipelines.training.Schedule
decay: none # the learning rate stays at its peak, so a longer run starts exactly like a shorter one
warmup: 0.0 # fraction of the run in which the learning rate rises linearly to its peak
