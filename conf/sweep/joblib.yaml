# @package _global_
# Needs the `joblib` extra. Runs jobs side by side; set trainer.threads to share the cores.
defaults:
  - _self_
  - override /hydra/launcher: joblib
hydra:
  launcher:
    n_jobs: 2 # jobs at a time
