pipelines.DataError: cause kind where
pipelines.Kind: INPUT TARGET MASK POINTS LABEL ONE_HOT VALUE TEXT
pipelines.Schema: kinds size channels normalization shapes classes spare_classes class_counts may_mirror
  mirror_map
pipelines.UserError: ''
pipelines.datasets.AnimeFaces: root channels normalization limit val_fraction num_classes compat exif
  background white_level max_pixels max_record_bytes size
pipelines.datasets.AnimeTags: root channels normalization limit val_fraction num_classes compat exif background
  white_level max_pixels max_record_bytes crop_size size num_tags
pipelines.datasets.Cifar: root channels normalization limit val_fraction num_classes compat exif background
  white_level max_pixels max_record_bytes label_bytes coarse_labels download url checksum
pipelines.datasets.Dataset: root channels normalization limit val_fraction num_classes compat exif background
  white_level max_pixels max_record_bytes
pipelines.datasets.EdofPairs: root channels normalization limit val_fraction num_classes compat exif background
  white_level max_pixels max_record_bytes train_list val_list test_list image_root strip_prefix delimiter
  max_line_length size train_size unequal_pairs
pipelines.datasets.Fonts: root channels normalization limit val_fraction num_classes compat exif background
  white_level max_pixels max_record_bytes scale_size crop_size fine_tune_styles
pipelines.datasets.ImageFolder: root channels normalization limit val_fraction num_classes compat exif
  background white_level max_pixels max_record_bytes size resize scale crop
pipelines.datasets.ImageList: root channels normalization limit val_fraction num_classes compat exif background
  white_level max_pixels max_record_bytes train_list val_list test_list image_root strip_prefix delimiter
  max_line_length load_size crop_size mixed_labels
pipelines.datasets.Landmarks: root channels normalization limit val_fraction num_classes compat exif background
  white_level max_pixels max_record_bytes train_list val_list test_list image_root strip_prefix delimiter
  max_line_length size coordinates mirror_map
pipelines.datasets.Source: count load name files given where columns shapes
pipelines.load: overrides config_dir
pipelines.models.Backbone: dropout
pipelines.models.DCGAN: width noise
pipelines.models.Pretrained: dropout name weights size
pipelines.models.QuickNet: dropout widths
pipelines.models.ResNet: dropout depth
pipelines.models.Restorer: width blocks
pipelines.models.SmallResNet: dropout widths blocks working_size
pipelines.models.StyleUNet: width embedding
pipelines.read_image: path overrides
pipelines.tasks.Classify: schema objective direction model backbone_rate freeze_batch_norm label_smoothing
  class_weights
pipelines.tasks.Gan: schema objective direction model conditional
pipelines.tasks.Glyph: schema objective direction model skeleton adversarial
pipelines.tasks.Landmarks: schema objective direction model backbone_rate freeze_batch_norm eye_corners
  failure_threshold
pipelines.tasks.Restore: schema objective direction model pixel_loss total_variation perceptual vgg_weights
  vgg_layer
pipelines.tasks.Task: schema objective direction
pipelines.tasks.Tile: image caption colour
pipelines.tracking.Wandb: project entity name group tags mode timeout log_model
pipelines.training.AdamW: learning_rate weight_decay betas
pipelines.training.Muon: learning_rate weight_decay momentum adam_share
pipelines.training.Optimizer: learning_rate weight_decay
pipelines.training.SGD: learning_rate weight_decay momentum nesterov
pipelines.training.Schedule: decay warmup final
pipelines.transforms.Affine: degrees scale shift
pipelines.transforms.Brightness: delta
pipelines.transforms.Clip: ''
pipelines.transforms.ColorDistort: brightness saturation contrast hue
pipelines.transforms.Colour: ''
pipelines.transforms.Contrast: factor
pipelines.transforms.Draw: seed first count name
pipelines.transforms.Erase: probability area aspect
pipelines.transforms.Flip: probability
pipelines.transforms.Frame: size window anchor method
pipelines.transforms.Geometric: ''
pipelines.transforms.Mix: probability cutmix_share mixup_alpha cutmix_alpha
pipelines.transforms.Noise: deviation
pipelines.transforms.RandAugment: ops magnitude
pipelines.transforms.RandomCrop: ''
pipelines.transforms.RandomResizedCrop: area aspect
pipelines.transforms.Shift: padding
pipelines.transforms.Stage: GEOMETRY POLICY COLOUR NOISE CLIP NORMALIZE ERASE MIX
pipelines.transforms.Transform: ''
pipelines.transforms.TrivialAugment: ''
