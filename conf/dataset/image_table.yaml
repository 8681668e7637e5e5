# @package _global_
# Parquet needs the `tables` extra. What is null is found where it is obvious, and asked for otherwise.
defaults:
  - _photographs
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageTable
  train_list: null # a CSV, TSV, JSON Lines or Parquet file, a pattern with *, or [several]
  val_list: null # likewise
  test_list: null # likewise
  image_root: null # a folder or a zip in the root, or one a split: {train:A,val:B}
  strip_prefix: null # cut this from the front of paths that were listed on another machine
  delimiter: null # tab, space, comma, semicolon or any one character
  max_line_length: 1_000_000 # a longer line is refused
  image_column: null # paths, ids without their extension, or a Parquet file's images
  label_column: null # a name, [several], or [] for none
  split_column: null # a column of train, val and test in the training table
  tag_separator: null # between the names in one cell; none says that a cell is one name
  mixed_labels: false # nan is a class, as are NA and None among numbers
  repeated_images: null # keep: rows that give one image different labels are examples of their own
  label_field: ${oc.select:task.label_field,label} # the task chooses: label, tags or value
