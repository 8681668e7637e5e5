_target_: pipelines.training.Schedule
decay: none # so a longer run begins exactly as a shorter one
warmup: 0.0 # share of the run in which the rate climbs to its peak
