# The run's config. Keep its last line, which shows that it is whole.
seed: 0
batch_size: 4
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
  epochs: 20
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
  _target_: pipelines.models.PlainEncoder
  widths:
  - 4
  - 4
  - 8
  dropout: 0.0
task:
  backbone_rate: 1.0
  freeze_batch_norm: false
  frozen_through: null
  frozen_share: 0.0
  cached_views: 0
  _target_: pipelines.tasks.Detect
  objective: val/map
  direction: maximize
  decoder_width: 8
  finest_stride: 8
  coarsest_stride: 32
  threshold: null
  nms_iou: 0.5
  max_detections: 300
  tta: false
dataset:
  root: /data
  size: 32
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
  format: null
  annotations: null
  unannotated: null
  stated_size: null
  label_column: null
  box_format: null
  _target_: pipelines.datasets.ImageBoxes
  longer_side: null
aug:
  recipe:
    crop:
      _target_: pipelines.transforms.ScaleJitter
    flip:
      _target_: pipelines.transforms.Flip
      probability: 0.5
# end
