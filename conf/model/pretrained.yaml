# @package _global_
model:
  _target_: pipelines.models.Pretrained
  name: hf://timm/resnet18.a1_in1k # a Hugging Face model as hf://OWNER/NAME, a local folder, or a name in keras.applications
  weights: imagenet # imagenet loads the pretrained weights; null is random weights; keras.applications also takes a file
  size: null # first resize the images to this size in pixels; null does not resize
  pooling: trained # trained pools as the network did in pretraining; average takes the mean of its last feature map
  dropout: 0.0 # dropout rate before the head (the task's last layers)
loader:
  normalization: signed # the model converts from this range to the normalization that it was trained with
