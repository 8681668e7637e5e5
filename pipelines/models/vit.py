"""ViT and DINOv2 for images of any size, built in Keras to take the weights of `transformers`."""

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

# The layers of a block, and their keys in the weights file. Only attention has the same keys in
# both model types.
ATTENTION_KEYS = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "out": "attention.output.dense",
}
BLOCK_KEYS = {
    "vit": {
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "up": "intermediate.dense",
        "down": "output.dense",
    },
    "dinov2": {
        "norm1": "norm1",
        "norm2": "norm2",
        "up": "mlp.fc1",
        "down": "mlp.fc2",
        "scale1": "layer_scale1.lambda1",
        "scale2": "layer_scale2.lambda1",
    },
}
_recorded_attention: ContextVar[list[tf.Tensor] | None] = ContextVar("attention", default=None)


@contextmanager
def record_attention() -> Iterator[list[tf.Tensor]]:
    """Yield a list that collects the attention weights of each block that runs in this context.

    Each entry is [batch, heads, tokens, tokens].
    """
    weights: list[tf.Tensor] = []
    token = _recorded_attention.set(weights)
    try:
        yield weights
    finally:
        _recorded_attention.reset(token)


def build_body(
    files: hub.ModelFiles, config: dict[str, Any], shape: tuple[int | None, ...]
) -> hub.PretrainedBody:
    """Build the transformer that the config describes. Its weights are not loaded yet."""
    if config["hidden_act"] != "gelu" or config.get("use_swiglu_ffn"):
        raise UserError("Only transformers with a plain GELU in their blocks are supported")
    width = config["hidden_size"]
    patch_size = config["patch_size"]
    block_count = config["num_hidden_layers"]
    if any(size and size < patch_size for size in shape[:2]):
        raise UserError(f"It needs images of {patch_size} pixels or more. Set model.size=224")

    images = keras.Input(shape)
    patches = layers.Conv2D(width, patch_size, patch_size, name="stem_patches")(images)
    x = Tokens(config["image_size"] // patch_size, name="stem_tokens")(patches)

    weight_keys = {
        "stem_patches": "embeddings.patch_embeddings.projection",
        "stem_tokens": "embeddings",
        "stage4_norm": "layernorm",
    }
    for index in range(block_count):
        # Each quarter of the blocks counts as a stage, so that stages can be frozen by name.
        name = f"stage{4 * index // block_count + 1}_block{index}"
        for part, key in (BLOCK_KEYS[config["model_type"]] | ATTENTION_KEYS).items():
            weight_keys[f"{name}_{part}"] = f"encoder.layer.{index}.{key}"
        x = _apply_block(x, name, config)
    x = _apply_layer_norm(x, "stage4_norm", config)

    outputs = {"map": Grid()([x, patches]), "pooled": x[:, 0]}  # Token 0 is the class token.
    model = keras.Model(images, outputs, name=config["model_type"])
    mean, std = _read_scaling(files.read_json("preprocessor_config.json"))
    body = hub.attach_weights(files, model, weight_keys, mean, std)
    return replace(body, patch_size=patch_size)


def _read_scaling(preprocessor: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation that apply to pixels from 0 to 1."""
    mean = np.zeros(3)
    std = np.ones(3)
    if preprocessor.get("do_normalize", True):
        mean = np.array(preprocessor["image_mean"])
        std = np.array(preprocessor["image_std"])

    factor = 1
    if preprocessor.get("do_rescale", True):
        factor = preprocessor.get("rescale_factor", 1 / 255)
    return mean / (255 * factor), std / (255 * factor)


def _apply_block(x: KerasTensor, name: str, config: dict[str, Any]) -> KerasTensor:
    """Apply a new pre-norm transformer block to [batch, tokens, width]."""
    width = config["hidden_size"]
    has_layer_scale = "scale1" in BLOCK_KEYS[config["model_type"]]

    normalized = _apply_layer_norm(x, f"{name}_norm1", config)
    query = layers.Dense(width, name=f"{name}_query")(normalized)
    key = layers.Dense(width, name=f"{name}_key")(normalized)
    value = layers.Dense(width, name=f"{name}_value")(normalized)
    branch = Attention(config["num_attention_heads"])([query, key, value])
    branch = layers.Dense(width, name=f"{name}_out")(branch)
    if has_layer_scale:
        branch = LayerScale(name=f"{name}_scale1")(branch)
    x = layers.Add()([x, branch])

    mlp_width = config.get("intermediate_size") or width * config["mlp_ratio"]
    normalized = _apply_layer_norm(x, f"{name}_norm2", config)
    branch = layers.Dense(mlp_width, "gelu", name=f"{name}_up")(normalized)
    branch = layers.Dense(width, name=f"{name}_down")(branch)
    if has_layer_scale:
        branch = LayerScale(name=f"{name}_scale2")(branch)
    return layers.Add()([x, branch])


def _apply_layer_norm(x: KerasTensor, name: str, config: dict[str, Any]) -> KerasTensor:
    """Apply a new layer normalization with the epsilon in the model's config."""
    return layers.LayerNormalization(epsilon=config["layer_norm_eps"], name=name)(x)


@serializable
class Tokens(layers.Layer):
    """Turn a grid of patches into a sequence that starts with the class token, with positions.

    The position embeddings were trained on a grid of `side` by `side` patches. They are resized
    bicubically to the actual grid.
    """

    def __init__(self, side: int, **options: Any) -> None:
        """Create a ViT embedding layer whose positions were trained on side x side patches."""
        super().__init__(**options)
        self.side = side

    def build(self, shape: tuple[Any, ...]) -> None:
        """Create the class token and the position embeddings."""
        initializer = keras.initializers.TruncatedNormal(stddev=0.02)
        channels = shape[-1]
        token_count = 1 + self.side**2
        self.token = self.add_weight((1, 1, channels), "zeros", name="cls_token")
        self.positions = self.add_weight(
            (1, token_count, channels), initializer, name="position_embeddings"
        )

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        """Turn a grid of patches into tokens, with a class token and position embeddings."""
        batch, height, width, channels = _get_shape(patches)
        resize_height = tf.cast(_compute_bicubic_matrix(self.side, height), patches.dtype)
        resize_width = tf.cast(_compute_bicubic_matrix(self.side, width), patches.dtype)

        # The embeddings are resized along one axis at a time, each time by a matrix product.
        grid = resize_height @ tf.reshape(self.positions[0, 1:], [self.side, -1])
        grid = tf.transpose(tf.reshape(grid, [height, self.side, channels]), [1, 0, 2])
        grid = resize_width @ tf.reshape(grid, [self.side, -1])
        patches += tf.transpose(tf.reshape(grid, [width, height, channels]), [1, 0, 2])

        class_tokens = tf.tile(self.token + self.positions[:, :1], [batch, 1, 1])
        patch_tokens = tf.reshape(patches, [batch, height * width, channels])
        return tf.concat([class_tokens, patch_tokens], 1)


@serializable
class Grid(layers.Layer):
    """Drop the class token from `[tokens, patches]`, and reshape the rest to the patches' grid."""

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        """Drop the class token, and reshape the other tokens to the grid of patches."""
        tokens, patches = inputs
        return tf.reshape(tokens[:, 1:], _get_shape(patches))


@serializable
class Attention(layers.Layer):
    """Apply multi-head attention to `[query, key, value]`, each [batch, tokens, channels].

    Keras's own layer is made of einsums, whose shapes LiteRT cannot infer.
    """

    def __init__(self, heads: int, **options: Any) -> None:
        """Create an attention layer with this number of heads."""
        super().__init__(**options)
        self.heads = heads

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        """Return multi-head attention of the queries, keys and values in `inputs`."""
        batch, token_count, channels = _get_shape(inputs[0])
        head_channels = channels // self.heads

        def split_heads(x: tf.Tensor) -> tf.Tensor:
            """Reshape [batch, tokens, channels] to [batch, heads, tokens, channels per head]."""
            by_head = tf.reshape(x, [batch, token_count, self.heads, head_channels])
            return tf.transpose(by_head, [0, 2, 1, 3])

        query = split_heads(inputs[0])
        key = split_heads(inputs[1])
        value = split_heads(inputs[2])
        weights = tf.nn.softmax(tf.matmul(query * head_channels**-0.5, key, transpose_b=True))

        recorded = _recorded_attention.get()
        if recorded is not None:
            recorded.append(weights)

        attended = tf.transpose(weights @ value, [0, 2, 1, 3])
        return tf.reshape(attended, [batch, token_count, channels])


def _get_shape(x: tf.Tensor) -> list[Any]:
    """Return a tensor's dimensions: an int where one is static, and otherwise a scalar tensor."""
    return [size or tf.shape(x)[axis] for axis, size in enumerate(x.shape)]


def _compute_bicubic_matrix(old_size: int, new_size: Any) -> tf.Tensor:
    """Return the [new_size, old_size] matrix that resizes one axis bicubically.

    This is PyTorch's cubic, which is sharper than TensorFlow's. `new_size` may be a tensor.
    """
    new_count = tf.cast(new_size, tf.float32)
    source_positions = np.arange(-2, old_size + 2)
    sample_positions = (tf.cast(tf.range(new_size), tf.float32) + 0.5) * old_size / new_count - 0.5
    distance = tf.abs(sample_positions[:, None] - source_positions.astype(np.float32))

    near_weights = (1.25 * distance - 2.25) * distance**2 + 1
    far_weights = -0.75 * (((distance - 5) * distance + 8) * distance - 4)
    weights = tf.where(distance <= 1, near_weights, tf.where(distance < 2, far_weights, 0.0))

    # The weight of a position outside the grid goes to the nearest edge.
    return weights @ np.eye(old_size, dtype=np.float32)[source_positions.clip(0, old_size - 1)]
