# @package _global_
# Runs a sweep's jobs in parallel. Needs the `joblib` extra. Set trainer.threads to divide the cores.
defaults:
  - _self_
  - override /hydra/launcher: joblib
hydra:
  launcher:
    n_jobs: 2 # number of jobs that run at the same time
