_target_: pipelines.training.Schedule
decay: cosine # or linear, none
warmup: 0.15 # share of the run in which the rate climbs to its peak
final: 0.0 # the last rate, as a share of the peak
