"""Layers that the architectures share."""

from keras import KerasTensor, layers

from pipelines.models.batch_norm import BatchNormalization
from pipelines.schema import Size

# init_from treats layers whose names start like this apart, since their shape follows the data.
HEAD = "head"  # starts afresh when the classes or its shape differ
PER_STYLE = "per_style"  # keeps the old styles, and grows


def batch_norm(x: KerasTensor, **options: object) -> KerasTensor:
    # Keras's momentum of 0.99 leaves the statistics far behind in a short run.
    return BatchNormalization(momentum=0.9, epsilon=1e-5, **options)(x)


def conv(x: KerasTensor, width: int, kernel: int = 3, stride: int = 1) -> KerasTensor:
    return layers.Conv2D(width, kernel, stride, padding="same", use_bias=False)(x)


def conv_block(x: KerasTensor, width: int, kernel: int = 3, stride: int = 1) -> KerasTensor:
    return layers.ReLU()(batch_norm(conv(x, width, kernel, stride)))


def doubled(
    x: KerasTensor, width: int, size: Size, use_bias: bool = False, **options: object
) -> KerasTensor:
    """Twice as large, then cut to `size`, which an odd side needs."""
    x = layers.Conv2DTranspose(width, 4, 2, padding="same", use_bias=use_bias, **options)(x)
    excess = [(0, have - want) for have, want in zip(x.shape[1:3], size, strict=True)]
    return layers.Cropping2D(excess)(x) if tuple(x.shape[1:3]) != size else x


def as_float32(x: KerasTensor) -> KerasTensor:
    """Losses need it under mixed precision."""
    return layers.Activation("linear", dtype="float32")(x)
