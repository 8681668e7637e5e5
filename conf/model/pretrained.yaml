# @package _global_
model:
  _target_: pipelines.models.Pretrained
  name: hf://timm/resnet18.a1_in1k # on Hugging Face, in a folder, or in keras.applications
  weights: imagenet # for keras.applications also a file; null starts at random
  size: null # resize the images to this side first
  pooling: trained # as the network was trained, or average for the mean of its last map
  dropout: 0.0 # before the head
loader:
  normalization: signed # the model turns this into the scaling that it was trained with
