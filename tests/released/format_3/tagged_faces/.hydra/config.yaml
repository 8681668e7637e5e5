# The run's config. Keep its last line, which shows that it is whole.
seed: 0
batch_size: 8
resume: null
repeat: null
init_from: null
init_checkpoint: null
loader:
  shuffle: true
  balance: false
  cache: auto
  workers: auto
  on_bad_file: error
  max_bad_share: 0.1
  val_batch_size: null
  normalization: signed
  images_are_targets: true
  augment_on: auto
  keep_on_device: auto
trainer:
  epochs: 25
  max_steps: 3
  log_every: 1000
  evaluate_every: 1000
  checkpoint_every: null
  pictures: 0
  pictures_every: null
  patience: null
  clip_norm: null
  accumulate: 1
  average_decay: 0.995
  precision: auto
  xla: auto
  deterministic: false
  steps_per_call: null
  strategy: single
  sync_batch_norm: false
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
  warmup: 0
model:
  _target_: pipelines.models.DCGAN
  width: 4
  noise: 8
task:
  _target_: pipelines.tasks.Gan
  objective: val/swd
  direction: minimize
  conditional: null
  augment_both: true
  features: null
  feature_size: 224
dataset:
  root: null
  size: 16
  channels: 3
  normalization: signed
  limit: null
  val_fraction: null
  folds: null
  fold: 0
  group_column: null
  on_overlap: error
  similar_classes: null
  num_classes: null
  resize_filter: bilinear
  compat: null
  exif: true
  background:
  - 255
  - 255
  - 255
  bands: null
  colour_bands: null
  window: null
  white_level: null
  max_pixels: 150000000
  max_record_bytes: 1073741824
  _target_: pipelines.datasets.AnimeTags
  crop_size: 96
  num_tags: null
aug:
  recipe:
    crop:
      _target_: pipelines.transforms.RandomCrop
    flip:
      _target_: pipelines.transforms.Flip
      probability: 0.5
# end
