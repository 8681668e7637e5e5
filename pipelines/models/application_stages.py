"""The stages of the networks in keras.applications, by the names of their layers.

Saved runs depend on these choices. Inception, Xception, ConvNeXt and MobileNetV3 number their
layers by what the process built before, so they have no entry, and are measured.
"""

import re
from typing import NamedTuple

import keras
from keras import KerasTensor


class Family(NamedTuple):
    """The entries are regular expressions for the start of a layer's name."""

    maps: dict[int, str]  # by stride: the last layer that matches gives the map
    stage_starts: tuple[str, ...]  # the first layer with weights after each halving


def _by_stride(*patterns: str, first: int = 2) -> dict[int, str]:
    return {first << level: pattern for level, pattern in enumerate(patterns)}


def _resnet_v2(last_blocks: tuple[int, int, int]) -> Family:
    """It halves the maps in the middle of each stage's last block."""
    blocks = [f"conv{stage}_block{block}" for stage, block in enumerate(last_blocks, 2)]
    return Family(
        _by_stride("conv1_conv", *(f"{block}_1_relu" for block in blocks), "post_relu"),
        ("conv2_", *(f"{block}_2_conv" for block in blocks)),
    )


# By a regular expression for the network's whole name.
FAMILIES = {
    r"ResNet\d+": Family(
        _by_stride("conv1_relu", *(f"conv{stage}_.*_out" for stage in (2, 3, 4, 5))),
        ("conv2_", "conv3_", "conv4_", "conv5_"),
    ),
    "ResNet50V2": _resnet_v2((3, 4, 6)),
    "ResNet101V2": _resnet_v2((3, 4, 23)),
    "ResNet152V2": _resnet_v2((3, 8, 36)),
    r"DenseNet\d+": Family(
        _by_stride("conv1_relu", "pool2_conv", "pool3_conv", "pool4_conv", "relu"),
        ("conv2_", "conv3_", "conv4_", "conv5_"),
    ),
    r"EfficientNetB\d": Family(
        _by_stride(*(f"block{n}a_expand_activation" for n in (2, 3, 4, 6)), "top_activation"),
        tuple(f"block{n}a_dwconv" for n in (2, 3, 4, 6)),
    ),
    r"EfficientNetV2\w+": Family(
        _by_stride(
            *("block1", "block2", "block4a_expand_activation", "block6a_expand_activation"),
            "top_activation",
        ),
        ("block2a", "block3a", "block4a_dwconv", "block6a_dwconv"),
    ),
    "MobileNet": Family(
        _by_stride(*(f"conv_pw_{n}_relu" for n in (1, 3, 5, 11, 13))),
        tuple(f"conv_dw_{n}$" for n in (2, 4, 6, 12)),
    ),
    "MobileNetV2": Family(
        _by_stride(*(f"block_{n}_expand_relu" for n in (1, 3, 6, 13)), "out_relu"),
        tuple(f"block_{n}_depthwise" for n in (1, 3, 6, 13)),
    ),
    r"VGG\d+": Family(
        _by_stride(*(f"block{n}_conv" for n in (1, 2, 3, 4, 5)), "block5_pool", first=1),
        tuple(f"block{n}_conv" for n in (2, 3, 4, 5)),
    ),
}


def family_of(name: str) -> Family | None:
    return next((family for key, family in FAMILIES.items() if re.fullmatch(key, name)), None)


def maps_of(model: keras.Model, family: Family) -> dict[int, KerasTensor]:
    """Return the network's last map at each stride."""
    return {
        stride: [layer for layer in model.layers if re.match(pattern, layer.name)][-1].output
        for stride, pattern in family.maps.items()
    }
