"""Vision transformers for any size of image, with the weights of `transformers`: ViT and DINOv2."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers

from pipelines.core import UserError
from pipelines.models import hub
from pipelines.models.blocks import LayerScale, serializable

# A block's layers, and their names in the file.
ATTENTION = {each: f"attention.attention.{each}" for each in ("query", "key", "value")}
ATTENTION["out"] = "attention.output.dense"
BLOCKS = {
    "vit": {"norm1": "layernorm_before", "norm2": "layernorm_after"}
    | {"up": "intermediate.dense", "down": "output.dense"},
    "dinov2": {"norm1": "norm1", "norm2": "norm2", "up": "mlp.fc1", "down": "mlp.fc2"}
    | {"scale1": "layer_scale1.lambda1", "scale2": "layer_scale2.lambda1"},
}
_recorded: ContextVar[list[tf.Tensor] | None] = ContextVar("attention", default=None)


@contextmanager
def recording_attention() -> Iterator[list[tf.Tensor]]:
    """Collect the [batch, heads, tokens, tokens] weights of each block that is called."""
    token = _recorded.set(weights := list[tf.Tensor]())
    try:
        yield weights
    finally:
        _recorded.reset(token)


def body(files: hub.ModelFiles, config: dict[str, Any], shape: tuple[int | None, ...]) -> hub.Body:
    if config["hidden_act"] != "gelu" or config.get("use_swiglu_ffn"):
        raise UserError("Only transformers with a plain GELU in their blocks are built")
    width, patch, depth = (config[k] for k in ("hidden_size", "patch_size", "num_hidden_layers"))
    if any(side and side < patch for side in shape[:2]):
        raise UserError(f"It needs images of {patch} pixels or more. Set model.size=224")
    images = keras.Input(shape)
    patches = layers.Conv2D(width, patch, patch, name="stem_patches")(images)
    x = Tokens(config["image_size"] // patch, name="stem_tokens")(patches)
    places = {"stem_patches": "embeddings.patch_embeddings.projection", "stem_tokens": "embeddings"}
    for number in range(depth):
        block, own = f"stage{4 * number // depth + 1}_block{number}", BLOCKS[config["model_type"]]
        for part, place in (own | ATTENTION).items():
            places[f"{block}_{part}"] = f"encoder.layer.{number}.{place}"
        normed = _norm(x, f"{block}_norm1", config)
        x = _block(x, normed, block, config)
    x, places["stage4_norm"] = _norm(x, "stage4_norm", config), "layernorm"
    outputs = {"map": Grid()([x, patches]), "pooled": x[:, 0]}
    model = keras.Model(images, outputs, name=config["model_type"])
    mean, deviation = _read_scaling(files.read_json("preprocessor_config.json"))
    return replace(hub.body_of(files, model, places, mean, deviation), patch_size=patch)


def _read_scaling(preprocessor: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation that apply to pixels from 0 to 1."""
    mean, deviation = np.zeros(3), np.ones(3)
    if preprocessor.get("do_normalize", True):
        mean, deviation = np.array(preprocessor["image_mean"]), np.array(preprocessor["image_std"])
    factor = (
        preprocessor.get("rescale_factor", 1 / 255) if preprocessor.get("do_rescale", True) else 1
    )
    return mean / (255 * factor), deviation / (255 * factor)


def _block(x: KerasTensor, normed: KerasTensor, name: str, config: dict[str, Any]) -> KerasTensor:
    width = config["hidden_size"]

    def added(x: KerasTensor, branch: KerasTensor, scale: str) -> KerasTensor:
        is_scaled = scale in BLOCKS[config["model_type"]]
        return layers.Add()(
            [x, LayerScale(name=f"{name}_{scale}")(branch) if is_scaled else branch]
        )

    three = [layers.Dense(width, name=f"{name}_{k}")(normed) for k in ("query", "key", "value")]
    attended = Attention(config["num_attention_heads"])(three)
    x = added(x, layers.Dense(width, name=f"{name}_out")(attended), "scale1")
    inner = config.get("intermediate_size") or width * config["mlp_ratio"]
    up = layers.Dense(inner, "gelu", name=f"{name}_up")(_norm(x, f"{name}_norm2", config))
    return added(x, layers.Dense(width, name=f"{name}_down")(up), "scale2")


def _norm(x: KerasTensor, name: str, config: dict[str, Any]) -> KerasTensor:
    return layers.LayerNormalization(epsilon=config["layer_norm_eps"], name=name)(x)


@serializable
class Tokens(layers.Layer):
    """A class token, then the patches. The trained positions are stretched to their grid."""

    def __init__(self, side: int, **options: Any) -> None:
        super().__init__(**options)
        self.side = side

    def build(self, shape: tuple[Any, ...]) -> None:
        small = keras.initializers.TruncatedNormal(stddev=0.02)
        self.token = self.add_weight((1, 1, shape[-1]), "zeros", name="cls_token")
        count = 1 + self.side**2
        self.positions = self.add_weight((1, count, shape[-1]), small, name="position_embeddings")

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        batch, height, width, depth = _shape(patches)
        down, across = (tf.cast(_bicubic(self.side, n), patches.dtype) for n in (height, width))
        grid = down @ tf.reshape(self.positions[0, 1:], [self.side, -1])
        grid = tf.transpose(tf.reshape(grid, [height, self.side, depth]), [1, 0, 2])
        grid = across @ tf.reshape(grid, [self.side, -1])
        patches += tf.transpose(tf.reshape(grid, [width, height, depth]), [1, 0, 2])
        first = tf.tile(self.token + self.positions[:, :1], [batch, 1, 1])
        return tf.concat([first, tf.reshape(patches, [batch, height * width, depth])], 1)


@serializable
class Grid(layers.Layer):
    """The patches' tokens, laid out as the patches are."""

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        tokens, patches = inputs
        return tf.reshape(tokens[:, 1:], _shape(patches))


@serializable
class Attention(layers.Layer):
    """Of queries, keys and values. Keras's own is made of einsums, which LiteRT cannot size."""

    def __init__(self, heads: int, **options: Any) -> None:
        super().__init__(**options)
        self.heads = heads

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        batch, count, depth = _shape(inputs[0])
        apart = [batch, count, self.heads, depth // self.heads]
        query, key, value = (tf.transpose(tf.reshape(x, apart), [0, 2, 1, 3]) for x in inputs)
        weights = tf.nn.softmax(tf.matmul(query * apart[-1] ** -0.5, key, transpose_b=True))
        if (recorded := _recorded.get()) is not None:
            recorded.append(weights)
        return tf.reshape(tf.transpose(weights @ value, [0, 2, 1, 3]), [batch, count, depth])


def _shape(x: tf.Tensor) -> list[Any]:
    return [side or tf.shape(x)[axis] for axis, side in enumerate(x.shape)]


def _bicubic(before: int, after: Any) -> tf.Tensor:
    """[after, before] weights, by PyTorch's cubic, which is sharper than TensorFlow's."""
    count, taps = tf.cast(after, tf.float32), np.arange(-2, before + 2)
    places = (tf.cast(tf.range(after), tf.float32) + 0.5) * before / count - 0.5
    gap = tf.abs(places[:, None] - taps.astype(np.float32))
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4)
    weights = tf.where(gap <= 1, near, tf.where(gap < 2, far, 0.0))
    return weights @ np.eye(before, dtype=np.float32)[taps.clip(0, before - 1)]
