seed: 0
batch_size: 8
resume: null
init_from: null
init_checkpoint: null
loader:
  shuffle: true
  cache: auto
  on_bad_file: error
  max_bad_share: 0.1
  val_batch_size: null
  normalization: signed
  images_are_targets: true
trainer:
  epochs: 25
  max_steps: 3
  log_every: 50
  evaluate_every: null
  checkpoint_every: null
  pictures: 0
  pictures_every: null
  patience: null
  clip_norm: null
  accumulate: 1
  average_decay: 0.995
  precision: float32
  xla: auto
  steps_per_call: null
  strategy: single
  cpu_devices: 1
  threads: null
  overfit: false
  eager: false
  profile: false
logger: null
optimizer:
  _target_: pipelines.training.AdamW
  learning_rate: 0.0005
  weight_decay: 0.0
  betas:
  - 0.5
  - 0.999
schedule:
  _target_: pipelines.training.Schedule
  decay: none
  warmup: 0.0
model:
  _target_: pipelines.models.DCGAN
  width: 4
  noise: 8
task:
  _target_: pipelines.tasks.Gan
  objective: val/swd
  direction: minimize
  conditional: null
dataset:
  root: null
  channels: 3
  normalization: signed
  limit: null
  val_fraction: null
  num_classes: null
  compat: null
  exif: true
  background:
  - 255
  - 255
  - 255
  white_level: null
  max_pixels: 150000000
  max_record_bytes: 1073741824
  _target_: pipelines.datasets.AnimeTags
  crop_size: 96
  size: 16
  num_tags: null
aug:
  recipe:
    crop:
      _target_: pipelines.transforms.RandomCrop
    flip:
      _target_: pipelines.transforms.Flip
      probability: 0.5
