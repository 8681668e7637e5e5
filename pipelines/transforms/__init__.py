"""Batch-wise transforms. Each acts on fields by their kind, with its own draw for each example."""

from pipelines.core import Frame
from pipelines.core.crops import RandomCrop, RandomResizedCrop, RareClassCrop, ScaleJitter
from pipelines.transforms.base import Colour, Geometric, Stage, Transform
from pipelines.transforms.boxes import Mosaic
from pipelines.transforms.colour import Brightness, Clip, ColorDistort, Contrast, Noise
from pipelines.transforms.corruption import Erase
from pipelines.transforms.draw import Draw
from pipelines.transforms.geometry import Affine, AlternatingFlip, Flip, QuarterTurn, Shift
from pipelines.transforms.mixing import Mix
from pipelines.transforms.policies import RandAugment, TrivialAugment

__all__ = [
    "Affine",
    "AlternatingFlip",
    "Brightness",
    "Clip",
    "ColorDistort",
    "Colour",
    "Contrast",
    "Draw",
    "Erase",
    "Flip",
    "Frame",
    "Geometric",
    "Mix",
    "Mosaic",
    "Noise",
    "QuarterTurn",
    "RandAugment",
    "RandomCrop",
    "RandomResizedCrop",
    "RareClassCrop",
    "ScaleJitter",
    "Shift",
    "Stage",
    "Transform",
    "TrivialAugment",
]
