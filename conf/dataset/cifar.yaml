# @package _global_
defaults:
  - _common
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.Cifar
  size: 32
  label_bytes: 1 # 2 for CIFAR-100
  coarse_labels: false # CIFAR-100's 20 groups, in place of its 100 classes
  download: false # fetch the archive into the root, or into the cache if there is no root
  url: https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz # the archive
  checksum: sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd # of the archive
aug:
  recipe:
    shift: {_target_: pipelines.transforms.Shift, padding: 4} # pixels, either way
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # share of the examples mirrored
