# @package _global_
# What every dataset takes.
dataset:
  root: null # a folder, an archive or a store's address; null is the built-in sample
  size: null # of the batches' images: a side, or [height, width]; null is the dataset's own
  channels: 3 # of 8-bit pictures, or 1; other images keep their bands
  normalization: signed # signed [-1, 1], unit [0, 1], raw, vgg, imagenet, standardize
  limit: null # train on a fixed subset of this size
  val_fraction: null # share of train held out; null is 0.1 where there is no val, else 0
  folds: null # cut train into this many parts, by class, and validate on one
  fold: 0 # which one, counted from 0
  group_column: null # keeps a group on one side: a table's column, else a regex on the path
  on_overlap: error # or drop: leave out of train what shares a file or a group with val or test
  similar_classes: null # for CAT beside cat: merge, or keep them apart; null asks
  leave_out: null # shape types, columns or files (as labelTxt/*.txt) that are not to be read
  num_classes: null # fixes the count of classes; null counts those found
  resize_filter: bilinear # or bicubic, which is slower, and enlarges small images better
  compat: null # tf1 gives TensorFlow 1's pixels
  exif: true # turn images upright
  background: [255, 255, 255] # what shows through transparent pixels
  bands: null # choose and order the files' bands, counted from 1, as [4,3,2]; null is all
  colour_bands: null # the red, green and blue ones; null is [4,3,2] of 12 or 13, else the first
  window: null # clip the values to [low, high], as for CT
  nodata: null # the value of missing pixels, where the files do not say, or none; null asks in doubt
  white_level: null # make 8-bit pictures of deeper images, with this value as white
  max_pixels: 150_000_000 # a larger image is refused
  max_record_bytes: 1_073_741_824 # a larger record or image file is refused
