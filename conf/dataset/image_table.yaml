# @package _global_
# Parquet needs the `tables` extra. A table, folder or column that is null is detected if the choice
# is obvious. Otherwise the load stops, and the message asks for that setting.
defaults:
  - _photographs
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageTable
  train_list: null # the training table: a CSV, TSV, JSON Lines or Parquet file, a pattern with *, or [several]
  val_list: null # the validation table, given in the same way
  test_list: null # the test table, given in the same way
  image_root: null # the images' folder or zip file in the root, or one for each split, as {train:A,val:B}
  strip_prefix: null # a prefix to remove from the listed paths, if they are from another machine; null removes none
  delimiter: null # the column separator: tab, space, comma, semicolon or any one character; null detects it
  max_line_length: 1_000_000 # a line with more characters is an error
  image_column: null # the column with image paths, with ids (file names without extension), or with Parquet's embedded images
  label_column: null # the label column's name, [several names], or [] for no labels
  split_column: null # a column of the training table that says train, val or test for each row
  tag_separator: null # the text between the tags in one cell; none reads each cell as one name; null detects it
  mixed_labels: false # read nan as a class name, and also words such as NA and None among class numbers
  repeated_images: null # if rows give one image different labels: keep makes each row an example; null is an error
  disagreements: null # if Label Studio's annotators disagree: the id or e-mail of the one to follow, latest, or skip; null stops and asks
  label_field: ${oc.select:task.label_field,label} # what the labels are, which the task chooses: label (a class), tags or value
