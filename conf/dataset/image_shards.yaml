# @package _global_
defaults:
  - _photographs
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageShards
  image_key: null # the image's TFRecord feature, or its extension in a tar; null is image/encoded, or any image extension
  label_key: null # the label's TFRecord feature, or its extension in a tar; null is image/class/label, or cls or json:label
