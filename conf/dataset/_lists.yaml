# @package _global_
# Settings of every dataset that is read from list files, with one example on each line.
defaults: [_common, _self_]
dataset:
  train_list: null # the training list: a file in the root, a pattern with *, or [several]; null finds a name such as train.txt
  val_list: null # the validation list, given in the same way; null finds a name such as val.txt
  test_list: null # the test list, given in the same way; null finds a name such as test.txt
  image_root: null # the folder that the listed paths are relative to; null is the root, or else the list's folder
  strip_prefix: null # a prefix to remove from the listed paths, if they are from another machine; null removes none
  delimiter: null # the column separator: tab, space, comma, semicolon or any text; null detects it
  max_line_length: 1_000_000 # a line with more characters is an error
