# @package _global_
defaults:
  - _photographs
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.ImageShards
  image_key: null # a record's feature, or a tar member's ending; null is image/encoded, or any image
  label_key: null # likewise; null is image/class/label, or cls, or json:label
