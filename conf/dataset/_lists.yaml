# @package _global_
# What every dataset that comes as lists takes.
defaults: [_common, _self_]
dataset:
  train_list: null # a file in the root, a pattern with *, or [several]; null is the usual name
  val_list: null # likewise
  test_list: null # likewise
  image_root: null # what the listed paths are relative to; null is the root
  strip_prefix: null # cut this from the front of paths that were listed on another machine
  delimiter: null # settles a doubt: tab, space, comma, semicolon or any text
  max_line_length: 1_000_000 # a longer line is refused
