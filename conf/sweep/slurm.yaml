# @package _global_
# Submits a sweep's jobs to Slurm. Needs the `slurm` extra. Add your cluster's settings, such as
# hydra.launcher.partition=gpu.
defaults:
  - _self_
  - override /hydra/launcher: submitit_slurm
hydra:
  launcher:
    timeout_min: 240 # time limit in minutes, for each time that a job is scheduled
    max_num_timeout: 20 # how often a job that runs out of time may save, be requeued and resume
    cpus_per_task: 8 # CPU cores for each job, which the loader uses
    gpus_per_node: 1 # GPUs for each job; with more than one, set trainer.strategy=mirrored
    mem_gb: 32 # memory for each job, in GB
