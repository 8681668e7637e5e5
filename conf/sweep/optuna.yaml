# @package _global_
# A hyperparameter search. Needs the `optuna` extra. Add to the search space on the command line,
# such as with 'aug=choice(none,strong)'.
defaults:
  - _self_
  - override /hydra/sweeper: optuna
hydra:
  hydra_logging:
    loggers:
      alembic: {level: WARNING} # Optuna imports it, and it would list its plugins
  sweeper:
    direction: ${task.direction} # whether to maximize or minimize task.objective
    n_trials: 20 # total number of runs
    n_jobs: 1 # number of trials that are suggested at a time
    sampler:
      seed: 0 # a fixed seed suggests the same trials again, so that the sweep can resume
    params:
      optimizer.learning_rate: tag(log, interval(0.0003, 0.03))
      optimizer.weight_decay: tag(log, interval(0.001, 0.3))
