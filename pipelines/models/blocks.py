"""Layers that the architectures share."""

from keras import KerasTensor, layers, ops

from pipelines.core import Size
from pipelines.models.batch_norm import BatchNormalization

# Checkpoints store variables by their layers' names, so a released name must stay.
HEAD = "head"  # with init_from, layers named so start afresh when the classes or their shape differ


def batch_norm(x: KerasTensor, name: str, **options: object) -> KerasTensor:
    # Keras's momentum of 0.99 leaves the statistics far behind in a short run.
    options = {"momentum": 0.9, "epsilon": 1e-5} | options
    return BatchNormalization(name=f"{name}_norm", **options)(x)


def conv(x: KerasTensor, name: str, width: int, kernel: int = 3, stride: int = 1) -> KerasTensor:
    return layers.Conv2D(width, kernel, stride, padding="same", use_bias=False, name=name)(x)


def conv_block(
    x: KerasTensor, name: str, width: int, kernel: int = 3, stride: int = 1
) -> KerasTensor:
    return layers.ReLU()(batch_norm(conv(x, name, width, kernel, stride), name))


def doubled(x: KerasTensor, name: str, width: int, size: Size, **options: object) -> KerasTensor:
    """Twice as large, then cut to `size`, which an odd side needs."""
    options = {"use_bias": False, "name": name} | options
    x = layers.Conv2DTranspose(width, 4, 2, padding="same", **options)(x)
    excess = [(0, have - want) for have, want in zip(x.shape[1:3], size, strict=True)]
    return layers.Cropping2D(excess)(x) if tuple(x.shape[1:3]) != size else x


def leaky_stages(x: KerasTensor, widths: list[int]) -> KerasTensor:
    """A discriminator's body, each stage of which halves the image."""
    x = layers.Conv2D(widths[0], 4, 2, padding="same", name="down0")(x)
    # A leaky ReLU. TensorFlow would fuse the usual op with the bias, fail, and print an error.
    x = ops.maximum(x, 0.2 * x)
    for level, width in enumerate(widths[1:], 1):
        x = layers.LeakyReLU(0.2)(batch_norm(conv(x, f"down{level}", width, 4, 2), f"down{level}"))
    return x


def as_float32(x: KerasTensor) -> KerasTensor:
    """Losses need it under mixed precision."""
    return layers.Activation("linear", dtype="float32")(x)
