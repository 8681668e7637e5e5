"""Augmentations that work on whole batches.

A transform treats each field according to its kind, and draws random numbers for each example.
"""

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
