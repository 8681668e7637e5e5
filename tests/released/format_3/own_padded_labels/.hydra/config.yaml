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
  normalization: null
  images_are_targets: false
  augment_on: auto
  keep_on_device: auto
trainer:
  epochs: 10
  max_steps: 3
  log_every: 1000
  evaluate_every: 1000
  checkpoint_every: null
  pictures: 0
  pictures_every: null
  patience: null
  clip_norm: null
  accumulate: 1
  average_decay: null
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
  learning_rate: 0.004
  weight_decay: 0.05
  betas:
  - 0.9
  - 0.999
schedule:
  _target_: pipelines.training.Schedule
  decay: none
  warmup: 0
model:
  _target_: pipelines.models.SmallResNet
  widths:
  - 4
  - 8
  blocks: 0
  working_size: 48
  dropout: 0.0
task:
  backbone_rate: 1.0
  freeze_batch_norm: false
  frozen_through: null
  frozen_share: 0.0
  cached_views: 0
  _target_: pipelines.tasks.Classify
  objective: val/accuracy
  direction: maximize
  label_smoothing: 0.1
  class_weights: null
  tta: false
dataset:
  root: /data
  size: 14
  channels: 3
  normalization: standardize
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
  train_list: null
  val_list: null
  test_list: null
  image_root: null
  strip_prefix: null
  delimiter: null
  max_line_length: 1000000
  _target_: pipelines.datasets.ImageList
  load_size: 256
  crop_size: 224
  mixed_labels: false
  tag_separator: null
  repeated_images: null
aug:
  recipe:
    crop:
      _target_: pipelines.transforms.RandomCrop
    brightness:
      _target_: pipelines.transforms.Brightness
      delta: 63
    contrast:
      _target_: pipelines.transforms.Contrast
      factor:
      - 0.2
      - 1.8
# end
