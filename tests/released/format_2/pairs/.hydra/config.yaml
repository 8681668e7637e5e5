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
  on_bad_file: error
  max_bad_share: 0.1
  val_batch_size: 4
  normalization: null
  images_are_targets: false
  augment_on: auto
  keep_on_device: auto
trainer:
  epochs: 200
  max_steps: 3
  log_every: 50
  evaluate_every: 200
  checkpoint_every: null
  pictures: 0
  pictures_every: null
  patience: null
  clip_norm: null
  accumulate: 1
  average_decay: null
  precision: float32
  xla: auto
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
  learning_rate: 0.003
  weight_decay: 0.0
  betas:
  - 0.9
  - 0.999
schedule:
  _target_: pipelines.training.Schedule
  decay: cosine
  warmup: 0.15
  final: 0.0
model:
  _target_: pipelines.models.Upscaler
  width: 4
  blocks: 1
task:
  _target_: pipelines.tasks.Restore
  objective: val/psnr
  direction: maximize
  pixel_loss: log_l2
  total_variation: 0.0
  perceptual: 0.0
  vgg_weights: imagenet
  vgg_layer: block3_conv3
  round_output: true
  luma: false
  shave: 0
dataset:
  root: null
  channels: 3
  normalization: signed
  limit: null
  val_fraction: null
  folds: null
  fold: 0
  group_column: null
  num_classes: null
  compat: null
  antialias: true
  reading_rules: 2
  exif: true
  background:
  - 255
  - 255
  - 255
  white_level: null
  max_pixels: 150000000
  max_record_bytes: 1073741824
  size: 16
  whole_images: true
  _target_: pipelines.datasets.ImagePairs
  input_dir: null
  target_dir: null
  scale: 2
aug:
  recipe:
    crop:
      _target_: pipelines.transforms.RandomCrop
    flip:
      _target_: pipelines.transforms.Flip
      probability: 0.5
# end
