"""ConvNeXt (Liu et al., 2022), with timm's weights."""

from dataclasses import replace
from typing import Any

import keras
from keras import KerasTensor, layers

from pipelines.models import hub
from pipelines.models.blocks import LayerScale

# The first stage's width, and each stage's blocks.
SIZES = {
    "convnext_atto": (40, (2, 2, 6, 2)),
    "convnext_femto": (48, (2, 2, 6, 2)),
    "convnext_pico": (64, (2, 2, 6, 2)),
    "convnext_nano": (80, (2, 2, 8, 2)),
    "convnext_tiny": (96, (3, 3, 9, 3)),
    "convnext_small": (96, (3, 3, 27, 3)),
    "convnext_base": (128, (3, 3, 27, 3)),
    "convnext_large": (192, (3, 3, 27, 3)),
}


def body(files: hub.ModelFiles, config: dict[str, Any], shape: tuple[int | None, ...]) -> hub.Body:
    width, depths = SIZES[config["architecture"]]
    places: dict[str, str] = {}

    def named(own: str, place: str) -> str:
        places[own] = place
        return own

    def norm(own: str, place: str) -> keras.Layer:
        return layers.LayerNormalization(epsilon=1e-6, name=named(own, place))

    def block(x: KerasTensor, own: str, place: str) -> KerasTensor:
        depth, spatial = x.shape[-1], named(f"{own}_conv", f"{place}.conv_dw")
        branch = layers.DepthwiseConv2D(7, padding="same", name=spatial)(x)
        branch = norm(f"{own}_norm", f"{place}.norm")(branch)
        branch = layers.Dense(4 * depth, "gelu", name=named(f"{own}_up", f"{place}.mlp.fc1"))(
            branch
        )
        branch = layers.Dense(depth, name=named(f"{own}_down", f"{place}.mlp.fc2"))(branch)
        return layers.Add()([x, LayerScale(name=named(f"{own}_scale", f"{place}.gamma"))(branch)])

    images = keras.Input(shape)
    x = layers.Conv2D(width, 4, 4, name=named("stem_conv", "stem.0"))(images)
    x = norm("stem_norm", "stem.1")(x)
    maps = {}
    for stage, blocks in enumerate(depths):
        own, place = f"stage{stage + 1}", f"stages.{stage}"
        if stage:
            x = norm(f"{own}_halving_norm", f"{place}.downsample.0")(x)
            maps[2 << stage] = x
            halving = named(f"{own}_halving", f"{place}.downsample.1")
            x = layers.Conv2D(width << stage, 2, 2, name=halving)(x)
        for number in range(blocks):
            x = block(x, f"{own}_block{number}", f"{place}.blocks.{number}")
    pooled = norm("stage4_norm", "head.norm")(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(images, {"map": x, "pooled": pooled}, name="convnext")
    about = config["pretrained_cfg"]
    loadable = hub.body_of(files, model, places, about["mean"], about["std"])
    return replace(loadable, maps=maps | {32: x})
