epochs: 10 # length of the run and of the learning rate schedule, in epochs; auto fits it to the size of the data
auto_epochs: 50 # with epochs=auto: the epochs for 100 training examples; four times the examples get half the epochs
max_steps: null # length of the run in steps, which overrides epochs; null uses epochs
minutes: null # length of the whole run in minutes, which overrides both; the step count is fixed at the start; null does not
log_every: 50 # steps between logs of the training metrics
evaluate_every: null # steps between evaluations; null is one epoch, and with `minutes` at least 50
checkpoint_every: null # steps between checkpoints; null saves one at each evaluation
pictures: 16 # number of examples in each logged picture; 0 draws no pictures
pictures_every: null # evaluations between pictures; null draws them about five times in a run
patience: null # stop early after this many evaluations without a better task.objective; null never stops early
clip_norm: null # clip each network's gradient to this global norm; null does not clip
accumulate: 1 # gradient accumulation: process each batch in this many parts to save memory, with one update for the batch
average_decay: null # decay of a moving average (EMA) of the weights, such as 0.999, to evaluate and export; null keeps none
precision: auto # float32, mixed_float16, mixed_bfloat16, or auto, which is mixed on a GPU that benefits from it
xla: auto # compile the step with XLA: true, false, or auto, which compiles on a GPU if the image size is fixed
deterministic: false # use deterministic GPU kernels, which are slower, so that a repeat or a resume matches bit for bit
steps_per_call: null # steps to run without returning to Python; null is 10 on a GPU, else 1
strategy: single # single (one device), mirrored (all of this machine's), or multi_worker (machines from TF_CONFIG or Slurm)
sync_batch_norm: false # compute batch norm statistics over all devices; false computes them on each device
cpu_devices: 1 # split the CPU into this many logical devices, to try strategy=mirrored without GPUs
threads: null # CPU threads for one TensorFlow op; null uses every core
overfit: false # train on the first batch again and again, for debugging
eager: false # run the task eagerly, as plain Python, so that breakpoints work
profile: false # write a profiler trace of a few steps to profile/ in the run folder
