# @package _global_
# Needs the `optuna` extra. Add to the search on the command line: 'aug=choice(none,strong)'.
defaults:
  - _self_
  - override /hydra/sweeper: optuna
hydra:
  sweeper:
    direction: ${task.direction} # of task.objective
    n_trials: 20 # runs in all
    n_jobs: 1 # runs suggested at a time
    sampler:
      seed: 0 # the same trials again, so that the sweep can resume
    params:
      optimizer.learning_rate: tag(log, interval(0.0003, 0.03))
      optimizer.weight_decay: tag(log, interval(0.001, 0.3))
