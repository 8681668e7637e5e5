"""Architectures: small dataclasses that build Keras layers."""

from pipelines.models.backbones import Backbone, ResNet, SmallResNet
from pipelines.models.dcgan import DCGAN
from pipelines.models.pretrained import Pretrained
from pipelines.models.quick_net import QuickNet
from pipelines.models.restorer import Restorer
from pipelines.models.unet import StyleUNet

__all__ = [
    "DCGAN",
    "Backbone",
    "Pretrained",
    "QuickNet",
    "ResNet",
    "Restorer",
    "SmallResNet",
    "StyleUNet",
]
