"""Model architectures. Each is a small dataclass of settings that builds Keras layers."""

from pipelines.models.backbones import Backbone, PlainEncoder, ResNet, SmallResNet
from pipelines.models.dcgan import DCGAN
from pipelines.models.pretrained import Pretrained
from pipelines.models.quick_net import Airbench, QuickNet
from pipelines.models.restorer import Restorer
from pipelines.models.unet import StyleUNet
from pipelines.models.upscaler import Upscaler

__all__ = [
    "DCGAN",
    "Airbench",
    "Backbone",
    "PlainEncoder",
    "Pretrained",
    "QuickNet",
    "ResNet",
    "Restorer",
    "SmallResNet",
    "StyleUNet",
    "Upscaler",
]
