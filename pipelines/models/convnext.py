"""ConvNeXt (Liu et al., 2022), built in Keras to take timm's weights."""

from dataclasses import replace
from typing import Any

import keras
from keras import KerasTensor, layers

from pipelines.models import hub
from pipelines.models.blocks import LayerScale

# Each variant has the width of its first stage, and the number of blocks in each stage.
VARIANTS = {
    "convnext_atto": (40, (2, 2, 6, 2)),
    "convnext_femto": (48, (2, 2, 6, 2)),
    "convnext_pico": (64, (2, 2, 6, 2)),
    "convnext_nano": (80, (2, 2, 8, 2)),
    "convnext_tiny": (96, (3, 3, 9, 3)),
    "convnext_small": (96, (3, 3, 27, 3)),
    "convnext_base": (128, (3, 3, 27, 3)),
    "convnext_large": (192, (3, 3, 27, 3)),
}
# The layers of a block, and timm's names for them.
BLOCK_KEYS = {
    "conv": "conv_dw",
    "norm": "norm",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
    "scale": "gamma",
}


def build_body(
    files: hub.ModelFiles, config: dict[str, Any], shape: tuple[int | None, ...]
) -> hub.PretrainedBody:
    """Build the ConvNeXt that timm's config describes. Its weights are not loaded yet."""
    width, block_counts = VARIANTS[config["architecture"]]
    images = keras.Input(shape)
    x = layers.Conv2D(width, 4, 4, name="stem_conv")(images)
    x = _apply_layer_norm(x, "stem_norm")

    feature_maps = {}
    stride = 4
    for stage, block_count in enumerate(block_counts):
        name = f"stage{stage + 1}"
        if stage > 0:
            x = _apply_layer_norm(x, f"{name}_halving_norm")
            feature_maps[stride] = x
            x = layers.Conv2D(width * 2**stage, 2, 2, name=f"{name}_halving")(x)
            stride *= 2
        for block in range(block_count):
            x = _apply_block(x, f"{name}_block{block}")
    feature_maps[stride] = x

    pooled = _apply_layer_norm(layers.GlobalAveragePooling2D()(x), "stage4_norm")
    model = keras.Model(images, {"map": x, "pooled": pooled}, name="convnext")

    preprocessing = config["pretrained_cfg"]
    weight_keys = _list_weight_keys(block_counts)
    body = hub.attach_weights(
        files, model, weight_keys, preprocessing["mean"], preprocessing["std"]
    )
    return replace(body, feature_maps=feature_maps)


def _apply_block(x: KerasTensor, name: str) -> KerasTensor:
    """Apply a new ConvNeXt block: a depthwise convolution and an MLP, on a residual branch."""
    width = x.shape[-1]
    branch = layers.DepthwiseConv2D(7, padding="same", name=f"{name}_conv")(x)
    branch = _apply_layer_norm(branch, f"{name}_norm")
    branch = layers.Dense(4 * width, "gelu", name=f"{name}_up")(branch)
    branch = layers.Dense(width, name=f"{name}_down")(branch)
    return layers.Add()([x, LayerScale(name=f"{name}_scale")(branch)])


def _apply_layer_norm(x: KerasTensor, name: str) -> KerasTensor:
    """Apply a new layer normalization with ConvNeXt's epsilon."""
    return layers.LayerNormalization(epsilon=1e-6, name=name)(x)


def _list_weight_keys(block_counts: tuple[int, ...]) -> dict[str, str]:
    """Return each layer's key in timm's weights file, by the layer's name."""
    keys = {"stem_conv": "stem.0", "stem_norm": "stem.1", "stage4_norm": "head.norm"}
    for stage, block_count in enumerate(block_counts):
        name = f"stage{stage + 1}"
        if stage > 0:
            keys[f"{name}_halving_norm"] = f"stages.{stage}.downsample.0"
            keys[f"{name}_halving"] = f"stages.{stage}.downsample.1"
        for block in range(block_count):
            for part, key in BLOCK_KEYS.items():
                keys[f"{name}_block{block}_{part}"] = f"stages.{stage}.blocks.{block}.{key}"
    return keys
