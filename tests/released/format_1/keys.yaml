aug=color_distort: aug.clip._target_ aug.distort._target_ aug.distort.brightness aug.distort.contrast
  aug.distort.hue aug.distort.saturation aug.noise._target_ aug.noise.deviation aug.recipe.flip._target_
  aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding dataset.checksum dataset.coarse_labels
  dataset.download dataset.label_bytes dataset.url logger._target_ logger.entity logger.group logger.log_model
  logger.mode logger.name logger.project logger.tags logger.timeout model.blocks model.dropout model.widths
  model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
aug=flip: aug.flip._target_ aug.flip.probability aug.recipe dataset.checksum dataset.coarse_labels dataset.download
  dataset.label_bytes dataset.url logger._target_ logger.entity logger.group logger.log_model logger.mode
  logger.name logger.project logger.tags logger.timeout model.blocks model.dropout model.widths model.working_size
  optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm task.label_smoothing
aug=light: aug.flip._target_ aug.flip.probability aug.recipe aug.shift._target_ aug.shift.padding dataset.checksum
  dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_ logger.entity
  logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout model.blocks
  model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights
  task.freeze_batch_norm task.label_smoothing
aug=mix: aug.erase._target_ aug.erase.area aug.erase.aspect aug.erase.probability aug.mix._target_ aug.mix.cutmix_alpha
  aug.mix.cutmix_share aug.mix.mixup_alpha aug.mix.probability aug.policy._target_ aug.recipe.flip._target_
  aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding dataset.checksum dataset.coarse_labels
  dataset.download dataset.label_bytes dataset.url logger._target_ logger.entity logger.group logger.log_model
  logger.mode logger.name logger.project logger.tags logger.timeout model.blocks model.dropout model.widths
  model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
aug=none: aug.recipe dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url
  logger._target_ logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags
  logger.timeout model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final
  task.backbone_rate task.class_weights task.freeze_batch_norm task.label_smoothing
aug=randaugment: aug.policy._target_ aug.policy.magnitude aug.policy.ops aug.recipe.flip._target_ aug.recipe.flip.probability
  aug.recipe.shift._target_ aug.recipe.shift.padding dataset.checksum dataset.coarse_labels dataset.download
  dataset.label_bytes dataset.url logger._target_ logger.entity logger.group logger.log_model logger.mode
  logger.name logger.project logger.tags logger.timeout model.blocks model.dropout model.widths model.working_size
  optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm task.label_smoothing
aug=standard: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
aug=strong: aug.erase._target_ aug.erase.area aug.erase.aspect aug.erase.probability aug.policy._target_
  aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
dataset=anime_faces: aug.recipe.flip._target_ aug.recipe.flip.probability dataset.size logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.noise model.width optimizer.betas task.conditional
dataset=anime_tags: aug.recipe.crop._target_ aug.recipe.flip._target_ aug.recipe.flip.probability dataset.crop_size
  dataset.num_tags dataset.size logger._target_ logger.entity logger.group logger.log_model logger.mode
  logger.name logger.project logger.tags logger.timeout model.noise model.width optimizer.betas task.conditional
dataset=cifar: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
dataset=edof_pairs: aug.recipe.crop._target_ aug.recipe.flip._target_ aug.recipe.flip.probability dataset.delimiter
  dataset.image_root dataset.max_line_length dataset.size dataset.strip_prefix dataset.test_list dataset.train_list
  dataset.train_size dataset.unequal_pairs dataset.val_list logger._target_ logger.entity logger.group
  logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout model.blocks model.width
  optimizer.betas schedule.final task.perceptual task.pixel_loss task.total_variation task.vgg_layer task.vgg_weights
dataset=fonts: aug.recipe.crop._target_ dataset.crop_size dataset.fine_tune_styles dataset.scale_size
  logger._target_ logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags
  logger.timeout model.embedding model.width optimizer.betas schedule.final task.adversarial task.skeleton
dataset=image_folder: aug.recipe.crop._target_ aug.recipe.crop.area aug.recipe.flip._target_ aug.recipe.flip.probability
  dataset.crop dataset.resize dataset.scale dataset.size logger._target_ logger.entity logger.group logger.log_model
  logger.mode logger.name logger.project logger.tags logger.timeout model.blocks model.dropout model.widths
  model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
dataset=image_list: aug.recipe.brightness._target_ aug.recipe.brightness.delta aug.recipe.contrast._target_
  aug.recipe.contrast.factor aug.recipe.crop._target_ dataset.crop_size dataset.delimiter dataset.image_root
  dataset.load_size dataset.max_line_length dataset.mixed_labels dataset.strip_prefix dataset.test_list
  dataset.train_list dataset.val_list logger._target_ logger.entity logger.group logger.log_model logger.mode
  logger.name logger.project logger.tags logger.timeout model.blocks model.dropout model.widths model.working_size
  optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm task.label_smoothing
dataset=landmarks: aug.recipe.affine._target_ aug.recipe.affine.degrees aug.recipe.affine.scale aug.recipe.affine.shift
  aug.recipe.flip._target_ aug.recipe.flip.probability dataset.coordinates dataset.delimiter dataset.image_root
  dataset.max_line_length dataset.mirror_map dataset.size dataset.strip_prefix dataset.test_list dataset.train_list
  dataset.val_list logger._target_ logger.entity logger.group logger.log_model logger.mode logger.name
  logger.project logger.tags logger.timeout model.blocks model.dropout model.widths model.working_size
  optimizer.betas schedule.final task.backbone_rate task.eye_corners task.failure_threshold task.freeze_batch_norm
debug=eager: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger model.blocks
  model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights
  task.freeze_batch_norm task.label_smoothing
debug=overfit: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger model.blocks
  model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights
  task.freeze_batch_norm task.label_smoothing
debug=profile: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger model.blocks
  model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights
  task.freeze_batch_norm task.label_smoothing
every choice: batch_size dataset._target_ dataset.background dataset.channels dataset.compat dataset.exif
  dataset.limit dataset.max_pixels dataset.max_record_bytes dataset.normalization dataset.num_classes
  dataset.root dataset.val_fraction dataset.white_level init_checkpoint init_from loader.cache loader.images_are_targets
  loader.max_bad_share loader.normalization loader.on_bad_file loader.shuffle loader.val_batch_size model._target_
  optimizer._target_ optimizer.learning_rate optimizer.weight_decay resume schedule._target_ schedule.decay
  schedule.warmup seed task._target_ task.direction task.objective trainer.accumulate trainer.average_decay
  trainer.checkpoint_every trainer.clip_norm trainer.cpu_devices trainer.eager trainer.epochs trainer.evaluate_every
  trainer.log_every trainer.max_steps trainer.overfit trainer.patience trainer.pictures trainer.pictures_every
  trainer.precision trainer.profile trainer.steps_per_call trainer.strategy trainer.threads trainer.xla
experiment=anime_gan: aug.recipe.flip._target_ aug.recipe.flip.probability dataset.size logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.noise model.width optimizer.betas task.conditional
experiment=cifar90: aug.flip._target_ aug.flip.probability aug.recipe aug.shift._target_ aug.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.dropout model.widths optimizer.adam_share optimizer.momentum schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
experiment=deblur: aug.recipe.crop._target_ aug.recipe.flip._target_ aug.recipe.flip.probability dataset.delimiter
  dataset.image_root dataset.max_line_length dataset.size dataset.strip_prefix dataset.test_list dataset.train_list
  dataset.train_size dataset.unequal_pairs dataset.val_list logger._target_ logger.entity logger.group
  logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout model.blocks model.width
  optimizer.betas schedule.final task.perceptual task.pixel_loss task.total_variation task.vgg_layer task.vgg_weights
experiment=finetune: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.dropout model.name model.size model.weights optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
experiment=glyphs: aug.recipe.crop._target_ dataset.crop_size dataset.fine_tune_styles dataset.scale_size
  logger._target_ logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags
  logger.timeout model.embedding model.width optimizer.betas schedule.final task.adversarial task.skeleton
experiment=lfpw: aug.recipe.affine._target_ aug.recipe.affine.degrees aug.recipe.affine.scale aug.recipe.affine.shift
  aug.recipe.flip._target_ aug.recipe.flip.probability dataset.coordinates dataset.delimiter dataset.image_root
  dataset.max_line_length dataset.mirror_map dataset.size dataset.strip_prefix dataset.test_list dataset.train_list
  dataset.val_list logger._target_ logger.entity logger.group logger.log_model logger.mode logger.name
  logger.project logger.tags logger.timeout model.blocks model.dropout model.widths model.working_size
  optimizer.betas schedule.final task.backbone_rate task.eye_corners task.failure_threshold task.freeze_batch_norm
loader=default: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
logger=none: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger model.blocks
  model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate task.class_weights
  task.freeze_batch_norm task.label_smoothing
logger=wandb: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
model=dcgan: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.noise model.width optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
model=pretrained: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.dropout model.name model.size model.weights optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
model=quick_net: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.dropout model.widths optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
model=resnet18: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.depth model.dropout optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
model=resnet50: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.depth model.dropout optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
model=restorer: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.width optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
model=small_resnet: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
model=unet: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.embedding model.width optimizer.betas schedule.final task.backbone_rate task.class_weights task.freeze_batch_norm
  task.label_smoothing
optimizer=adam_gan: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
optimizer=adamw: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
optimizer=muon: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.adam_share optimizer.momentum schedule.final
  task.backbone_rate task.class_weights task.freeze_batch_norm task.label_smoothing
optimizer=sgd: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.momentum optimizer.nesterov schedule.final
  task.backbone_rate task.class_weights task.freeze_batch_norm task.label_smoothing
schedule=constant: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas task.backbone_rate task.class_weights
  task.freeze_batch_norm task.label_smoothing
schedule=cosine: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
schedule=linear: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
sweep=joblib: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
sweep=optuna: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
sweep=slurm: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
task=classify: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
task=gan: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.noise model.width optimizer.betas task.conditional
task=glyph: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.embedding model.width optimizer.betas schedule.final task.adversarial task.skeleton
task=landmarks: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.eye_corners task.failure_threshold task.freeze_batch_norm
task=restore: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.width optimizer.betas schedule.final task.perceptual task.pixel_loss task.total_variation
  task.vgg_layer task.vgg_weights
trainer=default: aug.recipe.flip._target_ aug.recipe.flip.probability aug.recipe.shift._target_ aug.recipe.shift.padding
  dataset.checksum dataset.coarse_labels dataset.download dataset.label_bytes dataset.url logger._target_
  logger.entity logger.group logger.log_model logger.mode logger.name logger.project logger.tags logger.timeout
  model.blocks model.dropout model.widths model.working_size optimizer.betas schedule.final task.backbone_rate
  task.class_weights task.freeze_batch_norm task.label_smoothing
