"""The feature maps and stages of the networks in keras.applications, declared by layer name.

Saved runs depend on these choices. Inception, Xception, ConvNeXt and MobileNetV3 have no entry,
because the numbers in their layer names depend on what the process built before. Their strides
are measured instead.
"""

import re
from typing import NamedTuple

import keras
from keras import KerasTensor


class NetworkFamily(NamedTuple):
    """The key layers of a family of networks, as regular expressions for the start of a name."""

    feature_layers: dict[int, str]  # By stride. The last layer that matches gives the feature map.
    stage_starts: tuple[str, ...]  # the first layer with weights after each downsampling


def _key_by_stride(*patterns: str, first_stride: int = 2) -> dict[int, str]:
    """Return the patterns by stride, where each one has twice the stride of the one before."""
    return {first_stride << level: pattern for level, pattern in enumerate(patterns)}


def _describe_resnet_v2(last_blocks: tuple[int, int, int]) -> NetworkFamily:
    """Return the key layers of a ResNetV2, which downsamples inside each stage's last block."""
    blocks = [f"conv{stage}_block{block}" for stage, block in enumerate(last_blocks, 2)]
    return NetworkFamily(
        _key_by_stride("conv1_conv", *(f"{block}_1_relu" for block in blocks), "post_relu"),
        ("conv2_", *(f"{block}_2_conv" for block in blocks)),
    )


# Each key is a regular expression for a network's whole name.
FAMILIES = {
    r"ResNet\d+": NetworkFamily(
        _key_by_stride("conv1_relu", *(f"conv{stage}_.*_out" for stage in (2, 3, 4, 5))),
        ("conv2_", "conv3_", "conv4_", "conv5_"),
    ),
    "ResNet50V2": _describe_resnet_v2((3, 4, 6)),
    "ResNet101V2": _describe_resnet_v2((3, 4, 23)),
    "ResNet152V2": _describe_resnet_v2((3, 8, 36)),
    r"DenseNet\d+": NetworkFamily(
        _key_by_stride("conv1_relu", "pool2_conv", "pool3_conv", "pool4_conv", "relu"),
        ("conv2_", "conv3_", "conv4_", "conv5_"),
    ),
    r"EfficientNetB\d": NetworkFamily(
        _key_by_stride(*(f"block{n}a_expand_activation" for n in (2, 3, 4, 6)), "top_activation"),
        tuple(f"block{n}a_dwconv" for n in (2, 3, 4, 6)),
    ),
    r"EfficientNetV2\w+": NetworkFamily(
        _key_by_stride(
            "block1",
            "block2",
            "block4a_expand_activation",
            "block6a_expand_activation",
            "top_activation",
        ),
        ("block2a", "block3a", "block4a_dwconv", "block6a_dwconv"),
    ),
    "MobileNet": NetworkFamily(
        _key_by_stride(*(f"conv_pw_{n}_relu" for n in (1, 3, 5, 11, 13))),
        tuple(f"conv_dw_{n}$" for n in (2, 4, 6, 12)),
    ),
    "MobileNetV2": NetworkFamily(
        _key_by_stride(*(f"block_{n}_expand_relu" for n in (1, 3, 6, 13)), "out_relu"),
        tuple(f"block_{n}_depthwise" for n in (1, 3, 6, 13)),
    ),
    r"VGG\d+": NetworkFamily(
        _key_by_stride(*(f"block{n}_conv" for n in (1, 2, 3, 4, 5)), "block5_pool", first_stride=1),
        tuple(f"block{n}_conv" for n in (2, 3, 4, 5)),
    ),
}


def find_family(name: str) -> NetworkFamily | None:
    """Return the family of the network with this name, or None if it has no entry."""
    for pattern, family in FAMILIES.items():
        if re.fullmatch(pattern, name):
            return family
    return None


def extract_feature_maps(model: keras.Model, family: NetworkFamily) -> dict[int, KerasTensor]:
    """Return the network's last feature map at each stride."""
    feature_maps = {}
    for stride, pattern in family.feature_layers.items():
        matching_layers = [layer for layer in model.layers if re.match(pattern, layer.name)]
        feature_maps[stride] = matching_layers[-1].output
    return feature_maps
