epochs: 10 # the run's length and the schedule's
max_steps: null # where set, the length in steps instead
log_every: 50 # steps between lines of training metrics
evaluate_every: null # steps between evaluations; null is one epoch
checkpoint_every: null # steps between saves; null is each evaluation
pictures: 16 # examples in each picture; 0 draws none
pictures_every: null # evaluations between pictures; null is about five times a run
patience: null # stop after this many evaluations with no better task.objective
clip_norm: null # limit on the global norm of each network's gradient
accumulate: 1 # take each batch in this many parts, to save memory; still one update a batch
average_decay: null # evaluate and export a moving average of the weights, such as 0.999
precision: auto # float32, mixed_float16, mixed_bfloat16; auto is mixed on a GPU that gains from it
xla: auto # compile the step: true, false, or auto, which does on a GPU if sizes are fixed
deterministic: false # repeat and resume bit for bit on a GPU too, which is slower
steps_per_call: null # steps run without returning to Python; null is 10 on a GPU, else 1
strategy: single # or mirrored (this machine's devices), multi_worker (TF_CONFIG or Slurm)
sync_batch_norm: false # take batch norm's statistics over all devices, not each one's share
cpu_devices: 1 # split the CPU into logical devices, to try mirrored without GPUs
threads: null # CPU threads for one op; null is every core
overfit: false # train on the first batch over and over
eager: false # run the task as plain Python, for breakpoints
profile: false # write a profiler trace of a few steps to profile/
