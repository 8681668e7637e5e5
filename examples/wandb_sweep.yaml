# A sweep that W&B runs. From the project's folder:
#   wandb sweep examples/wandb_sweep.yaml
#   wandb agent ENTITY/PROJECT/SWEEP_ID
program: train.py
project: image-pipelines
method: bayes
metric: {name: val/accuracy, goal: maximize}
parameters:
  aug: {values: [standard, strong, mix]}
  optimizer.learning_rate: {distribution: log_uniform_values, min: 0.0003, max: 0.03}
  optimizer.weight_decay: {distribution: log_uniform_values, min: 0.001, max: 0.3}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - dataset=cifar
  - ${args_no_hyphens}
