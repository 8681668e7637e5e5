# @package _global_
# Needs the `slurm` extra. Add your own, such as hydra.launcher.partition=gpu.
defaults:
  - _self_
  - override /hydra/launcher: submitit_slurm
hydra:
  launcher:
    timeout_min: 240 # for each turn in the queue
    max_num_timeout: 20 # a job that runs out of time saves, is requeued and resumes
    cpus_per_task: 8 # for the loader
    gpus_per_node: 1 # with more, set trainer.strategy=mirrored
    mem_gb: 32 # for each job
