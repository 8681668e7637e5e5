"""Geometric transforms: flips, shifts, 90-degree rotations and small affine changes."""

from dataclasses import dataclass, field

import tensorflow as tf
from pydantic import NonNegativeFloat, NonNegativeInt

from pipelines.core import Batch, FieldSpec, Fraction, Probability, Schema, Size
from pipelines.transforms import affine, warping
from pipelines.transforms.base import Geometric, Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import reshape_like, to_rows

HASH_MULTIPLIER = 2654435761  # from Knuth's multiplicative hash


@dataclass(frozen=True, kw_only=True)
class Flip(Transform):
    """Flip examples horizontally at random. Left and right points swap, by `dataset.mirror_map`."""

    stage = Stage.GEOMETRY
    is_fusable = True
    takes_padded_batches = True

    probability: Probability = 0.5

    def objection(self, schema: Schema) -> str | None:
        """Return why this data must not be flipped, or None if it may be."""
        if not schema.may_mirror:
            return "this dataset's images must not be flipped"
        if not all(spatial_field.can_flip for spatial_field in schema.spatial_fields.values()):
            return "these points have no dataset.mirror_map"
        return None

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        """Draw whether each example is flipped."""
        return draw.bernoulli(self.probability)

    def apply(self, batch: Batch, is_flipped: tf.Tensor, schema: Schema) -> Batch:
        """Flip the chosen examples' images, masks, points and boxes horizontally."""
        widths = None if schema.size else batch["size"][:, 1]
        return {
            name: spatial_field.flip(batch[name], is_flipped, widths)
            for name, spatial_field in schema.spatial_fields.items()
        }


@dataclass(frozen=True, kw_only=True)
class AlternatingFlip(Flip):
    """Flip each example in every other epoch, so that two epochs show both forms (Jordan, 2024)."""

    probability: float = field(default=0.5, init=False)

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        """Return 0 or 1 for each example: the parity of its epoch plus the seed."""
        return tf.cast((draw.compute_epochs() + draw.seed) % 2, tf.int32)

    def apply(self, batch: Batch, epoch_parity: tf.Tensor, schema: Schema) -> Batch:
        """Flip each example in every second epoch, starting at a parity set by its index."""
        # A hash of the example's index decides which half of the examples is flipped first.
        example_parity = tf.bitwise.right_shift(batch["index"] * HASH_MULTIPLIER, 31) & 1
        return super().apply(batch, tf.cast(example_parity, tf.int32) != epoch_parity, schema)


@dataclass(frozen=True, kw_only=True)
class Shift(Geometric):
    """Pad each image on all sides, and crop it back to its size at a random position."""

    is_fusable = True

    padding: NonNegativeInt = 4  # in pixels
    reflect: bool = False  # pad with a reflection of the image, instead of the field's `fill`

    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        """Return a matrix for each example that shifts it by a random whole number of pixels."""
        shifts = tf.cast(draw.integer(2 * self.padding + 1, [2]) - self.padding, tf.float32)
        return affine.make_matrices(shifts[:, 0], x=shifts[:, 0], y=shifts[:, 1])

    def resample(self, images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        """Shift each image by the whole pixels in its matrix's last column."""
        _, height, width, channels = images.shape
        padding = 0 if self.reflect else self.padding * spec.scale
        left, top = tf.split(padding - tf.cast(matrices[:, :, 2], tf.int32), 2, axis=1)
        paddings = [[0, 0], [padding] * 2, [padding * channels] * 2]
        rows = tf.pad(to_rows(images), paddings, constant_values=spec.padding)

        ys = top + tf.range(height)
        columns = left * channels + tf.range(width * channels)
        if self.reflect:
            ys = _reflect_indices(ys, height)
            columns = _reflect_indices(columns // channels, width) * channels + columns % channels

        # Gathering whole rows and then columns is several times faster than gathering pixels.
        rows = tf.gather(rows, ys, batch_dims=1)
        return reshape_like(tf.gather(rows, columns, axis=2, batch_dims=1), images)


def _reflect_indices(indices: tf.Tensor, length: int) -> tf.Tensor:
    """Map indices that are outside `range(length)` into it, as NumPy's `reflect` padding does."""
    period = max(2 * length - 2, 1)
    return length - 1 - tf.abs(indices % period - (length - 1))


@dataclass(frozen=True, kw_only=True)
class QuarterTurn(Geometric):
    """Rotate each square image by 0, 90, 180 or 270 degrees at random, which loses no pixel."""

    def objection(self, schema: Schema) -> str | None:
        """Return why this cannot apply, if the frame is not square, and else None."""
        height, width = schema.fixed_size
        return None if height == width else "the model's input size is not square"

    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        """Return a matrix for each example that rotates it by a random multiple of 90 degrees."""
        degrees = 90 * tf.cast(draw.integer(4), tf.float32)
        return tf.round(affine.make_similarity_matrices(size, degrees))

    def resample(self, images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        """Warp the images by nearest neighbour, which is exact for these rotations."""
        return warping.warp_nearest(images, matrices)


@dataclass(frozen=True, kw_only=True)
class Affine(Geometric):
    """Rotate, scale and shift each example, by amounts drawn uniformly from -limit to +limit."""

    degrees: NonNegativeFloat = 15.0
    scale: Fraction = 0.1  # 0.1 gives factors from 0.9 to 1.1
    shift: Fraction = 0.05  # as a fraction of the height or the width

    def matrices(self, draw: Draw, size: Size) -> tf.Tensor:
        """Return a matrix for each example with a random rotation, scale and shift."""
        return affine.make_similarity_matrices(
            size,
            degrees=draw.uniform(-self.degrees, self.degrees),
            scale=draw.uniform(1 - self.scale, 1 + self.scale),
            x=draw.uniform(-self.shift, self.shift) * size[1],
            y=draw.uniform(-self.shift, self.shift) * size[0],
        )
