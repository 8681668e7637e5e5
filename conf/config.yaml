# Later config groups override earlier ones, and the command line overrides them all.
# The dataset chooses the task, and the task chooses the model.
defaults:
  - _self_
  - loader: default
  - trainer: default
  - logger: wandb
  - optimizer: adamw
  - schedule: cosine
  - model: small_resnet
  - task: classify
  - dataset: cifar
  - aug: standard
  - experiment: null
  - sweep: null
  - debug: null
  - override hydra/job_logging: none

seed: 0 # random seed of the example order, the augmentations, the initial weights and dropout
batch_size: 64 # examples in a training batch, in total over all devices and machines
resume: null # a run folder to resume; auto starts, resumes or skips the run in hydra.run.dir; null starts a new run
repeat: null # a run folder whose config a new run reuses, with your other overrides applied; null reuses none
init_from: null # a run folder whose weights a new run starts from; null uses the model's own initial weights
init_checkpoint: null # which checkpoint of init_from to use: best or last; null is best if there is one, else last

hydra:
  # The microseconds give separate folders to runs that start in the same second.
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${folder_name:${hydra.job.override_dirname}}
  output_subdir: null # the run writes .hydra/ itself, because Hydra would overwrite that of a resumed run
  job:
    name: train
  callbacks:
    sweep_folder:
      _target_: pipelines.config.launching.SweepFolder
  help:
    template: |
      Usage: pipelines train [KEY=VALUE ...]        or: python train.py [KEY=VALUE ...]

        pipelines train dataset=cifar aug=strong dataset.root=~/data/cifar
        pipelines train -m aug=none,strong seed=0,1      run a sweep over all combinations
        pipelines train resume=RUN_FOLDER                resume a run
        pipelines train repeat=RUN_FOLDER aug=strong     repeat a run with a change
        pipelines train dataset=fonts --cfg job          print the config and exit
        pipelines train --config-dir conf dataset=mine   add your own configs

      Choose from each config group with GROUP=NAME. Names that start with _ are shared base
      files, and are not meant to be chosen.

      $APP_CONFIG_GROUPS
      Change a setting with KEY=VALUE, such as trainer.epochs=20. --cfg job lists all settings,
      and the files in ${conf_folder:} explain each one.
