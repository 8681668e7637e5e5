# @package _global_
# Settings of every dataset. Where a comment says "stops and asks", ambiguous data is an error
# whose message tells you to set that setting.
dataset:
  root: null # the data: a folder, an archive or a URL such as s3://bucket/photos, or [several] to join; null is the built-in sample
  size: null # the model's input size in pixels: one number for a square, or [height, width]; null is the dataset's default
  channels: 3 # 3 (RGB) or 1 (grey), for 8-bit images; rasters (16-bit, float or multi-band images) keep their bands
  # signed scales pixels to [-1, 1], and unit to [0, 1]. raw keeps their values. vgg subtracts the
  # ImageNet mean, and imagenet also divides by its standard deviation. standardize gives each
  # image a mean of 0 and a standard deviation of 1. docs/bands.md describes rasters.
  normalization: signed # how pixel values are scaled: signed, unit, raw, vgg, imagenet or standardize
  limit: null # train on a fixed subset of this many examples; null uses all
  val_fraction: null # fraction of train to hold out for validation; null is 0.1 if the data has no val split, else 0
  folds: null # for cross-validation, split train into this many folds, stratified by class; null uses no folds
  fold: 0 # the fold to validate on, counted from 0
  group_column: null # keep each group in one split: a table's column, or else a regex on the path; null is no groups
  on_overlap: error # if train shares a file or a group with val or test: error, or drop those examples from train
  similar_classes: null # for class names such as CAT and cat: merge them, or keep both; null stops and asks
  leave_out: null # shape types, columns or files (such as labelTxt/*.txt) not to read; null leaves nothing out
  num_classes: null # the number of classes; null counts those in the data
  resize_filter: bilinear # bilinear, or bicubic, which is slower but enlarges small images better
  compat: null # tf1 decodes and resizes as TensorFlow 1 did; null does so as Pillow does
  exif: true # rotate each image upright according to its EXIF orientation
  background: [255, 255, 255] # the RGB colour behind transparent pixels, on the 0-255 scale
  bands: null # the bands to read and their order, counted from 1, such as [4,3,2]; null reads all
  colour_bands: null # which bands are red, green and blue; null is [4,3,2] with 12 or 13 bands, else the first three
  window: null # clip pixel values to [low, high], such as a CT window; null does not clip
  nodata: null # the value of missing pixels if the files declare none, or none; null stops and asks if there seems to be one
  white_level: null # convert deeper images to 8 bits, with this value as white; null keeps their values
  max_pixels: 150_000_000 # an image with more pixels is an error
  max_record_bytes: 1_073_741_824 # a record or an image file with more bytes is an error
