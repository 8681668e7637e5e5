# Later groups beat earlier ones, and the command line beats them all:
# the dataset picks the task, and the task picks the model.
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

seed: 0 # decides the order, every augmentation, the first weights and dropout
batch_size: 64 # the global batch, over all devices and workers
resume: null # a run folder to go on in, or auto: start, go on or do nothing, as the folder needs
repeat: null # a run folder whose config a new run starts from, with your other overrides on top
init_from: null # a run folder whose weights a new run starts from
init_checkpoint: null # which of its checkpoints, best or last; null is the best if it has one

hydra:
  # The microseconds keep runs that start in one second apart.
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${folder_name:${hydra.job.override_dirname}}
  output_subdir: null # the run writes .hydra/ itself, as Hydra would overwrite one that resumes
  job:
    name: train
  callbacks:
    sweep_folder:
      _target_: pipelines.config.launching.SweepFolder
  help:
    template: |
      Usage: pipelines train [KEY=VALUE ...]        or: python train.py [KEY=VALUE ...]

        pipelines train dataset=cifar aug=strong dataset.root=~/data/cifar
        pipelines train -m aug=none,strong seed=0,1      a sweep
        pipelines train resume=RUN_FOLDER                go on with a run
        pipelines train repeat=RUN_FOLDER aug=strong     a run again, with a change
        pipelines train dataset=fonts --cfg job          show the config, and stop
        pipelines train --config-dir conf dataset=mine   add your own configs

      Groups, chosen as GROUP=NAME (names that start with _ are shared parts):

      $APP_CONFIG_GROUPS
      Settings are changed as trainer.epochs=20. --cfg job lists them, and the files in
      ${conf_folder:} explain each one.
