"""Flips, shifts and small affine changes."""

from dataclasses import dataclass, field

import tensorflow as tf
from pydantic import NonNegativeFloat, NonNegativeInt

from pipelines.core import Batch, FieldSpec, Fraction, Probability, Schema, Size
from pipelines.transforms import affine, warping
from pipelines.transforms.base import Geometric, Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import as_rows, like


@dataclass(frozen=True, kw_only=True)
class Flip(Transform):
    """Mirror left to right. Points swap places with their twins."""

    stage = Stage.GEOMETRY
    fuses = True
    takes_padded_batches = True

    probability: Probability = 0.5

    def objection(self, schema: Schema) -> str | None:
        if not schema.may_mirror:
            return "these images are never mirrored"
        if not all(own.may_mirror for own in schema.spatial.values()):
            return "these points have no dataset.mirror_map"
        return None

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        return draw.bernoulli(self.probability)

    def apply(self, batch: Batch, flipped: tf.Tensor, schema: Schema) -> Batch:
        widths = None if schema.size else batch["size"][:, 1]
        return {k: own.mirrored(batch[k], flipped, widths) for k, own in schema.spatial.items()}


@dataclass(frozen=True, kw_only=True)
class AlternatingFlip(Flip):
    """Each example is mirrored in every other epoch, so two epochs show both (Jordan, 2024)."""

    probability: float = field(default=0.5, init=False)

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        return tf.cast((draw.epochs() + draw.seed) % 2, tf.int32)

    def apply(self, batch: Batch, turn: tf.Tensor, schema: Schema) -> Batch:
        # A multiplicative hash chooses the half that goes first.
        half = tf.bitwise.right_shift(batch["index"] * 2654435761, 31) & 1
        return super().apply(batch, tf.cast(half, tf.int32) != turn, schema)


@dataclass(frozen=True, kw_only=True)
class Shift(Geometric):
    """Pad, then crop back to size at a random place."""

    fuses = True

    padding: NonNegativeInt = 4
    reflect: bool = False  # the margin mirrors the image, in place of the field's fill

    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        shift = tf.cast(draw.integer(2 * self.padding + 1, [2]) - self.padding, tf.float32)
        return affine.matrices(shift[:, 0], x=shift[:, 0], y=shift[:, 1])

    def resample(self, images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        """Whole rows, then places along them: several times quicker than pixel by pixel."""
        _, height, width, channels = images.shape
        padding = 0 if self.reflect else self.padding * spec.scale
        left, top = tf.split(padding - tf.cast(matrices[:, :, 2], tf.int32), 2, axis=1)
        border = [[0, 0], [padding] * 2, [padding * channels] * 2]
        rows = tf.pad(as_rows(images), border, constant_values=spec.padding)
        ys, places = top + tf.range(height), left * channels + tf.range(width * channels)
        if self.reflect:
            ys = _reflected(ys, height)
            places = _reflected(places // channels, width) * channels + places % channels
        rows = tf.gather(rows, ys, batch_dims=1)
        return like(tf.gather(rows, places, axis=2, batch_dims=1), images)


def _reflected(places: tf.Tensor, side: int) -> tf.Tensor:
    """Into the image, as NumPy's `reflect` pads."""
    return side - 1 - tf.abs(places % max(2 * side - 2, 1) - (side - 1))


@dataclass(frozen=True, kw_only=True)
class QuarterTurn(Geometric):
    """Turn by 0, 90, 180 or 270 degrees, which loses no pixel."""

    def objection(self, schema: Schema) -> str | None:
        return None if len(set(schema.fixed_size)) == 1 else "the frame is not square"

    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        return tf.round(affine.similarity(size, 90 * tf.cast(draw.integer(4), tf.float32)))

    def resample(self, images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        return warping.nearest(images, matrices)


@dataclass(frozen=True, kw_only=True)
class Affine(Geometric):
    """Rotate, scale and shift, each uniformly up to its limit either way."""

    degrees: NonNegativeFloat = 15.0
    scale: Fraction = 0.1
    shift: Fraction = 0.05  # share of the side

    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        return affine.similarity(
            size,
            degrees=draw.uniform(-self.degrees, self.degrees),
            scale=draw.uniform(1 - self.scale, 1 + self.scale),
            x=draw.uniform(-self.shift, self.shift) * size[1],
            y=draw.uniform(-self.shift, self.shift) * size[0],
        )
