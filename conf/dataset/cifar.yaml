# @package _global_
defaults:
  - _common
  - _self_
  - override /task: classify
dataset:
  _target_: pipelines.datasets.Cifar
  size: 32
  label_bytes: 1 # label bytes in each record: 1 for CIFAR-10, or 2 for CIFAR-100
  coarse_labels: false # use CIFAR-100's 20 superclasses instead of its 100 classes
  download: false # download the data into the root, or into the cache if dataset.root is null
  url: https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz # the archive to download
  checksum: sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd # the archive's expected hash
aug:
  recipe:
    shift: {_target_: pipelines.transforms.Shift, padding: 4} # maximum shift in pixels, in each direction
    flip: {_target_: pipelines.transforms.Flip, probability: 0.5} # fraction of the examples that are flipped horizontally
