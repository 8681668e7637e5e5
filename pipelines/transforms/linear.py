"""Merges transforms that compute `gain * pixel + offset` for each channel, such as contrast.

The gain and the offset follow from the image's mean and variance, and so do the mean and variance
of the result. So any number of these transforms in a row cost one pass to measure the pixels, and
one pass to write them.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from pipelines.core import Batch, Schema
from pipelines.transforms.base import Colour, Transform
from pipelines.transforms.pixels import (
    compute_channel_means,
    reshape_like,
    tile_along_row,
    to_rows,
)

GainAndOffset = tuple[tf.Tensor, tf.Tensor]  # Both broadcast to [batch, channels].
NUM_STRIPS = 16  # An image is cut into this many strips of rows to be summed.


class ChannelMoments(NamedTuple):
    """The mean and the variance of each channel of each image, as float64 [batch, channels]."""

    mean: tf.Tensor
    variance: tf.Tensor
    num_values: int  # in one image, over all its channels

    def transform(self, gain: tf.Tensor, offset: tf.Tensor) -> "ChannelMoments":
        """Return the moments that the images would have after `gain * pixel + offset`."""
        mean = self.mean * gain + offset
        return ChannelMoments(mean, self.variance * tf.square(gain), self.num_values)


class Linear(Transform):
    """The base class of transforms that only scale and shift each channel of an image."""

    is_fusable = True

    @abstractmethod
    def compute_gain_and_offset(self, moments: ChannelMoments, parameters: Any) -> GainAndOffset:
        """Return each channel's gain and offset. The parameters are float64, like the moments."""

    @abstractmethod
    def get_references(self, schema: Schema) -> dict[str, str]:
        """Map each field that this transform changes to the field whose moments it uses."""


class LinearColour(Linear, Colour):
    """The base class of colour transforms that only scale and shift each channel."""

    def get_references(self, schema: Schema) -> dict[str, str]:
        """Return, for each image field, the field whose statistics it uses."""
        return schema.colour_references

    def recolour(self, images: tf.Tensor, reference: tf.Tensor, parameters: Any) -> tf.Tensor:
        """Apply the gain and offset that the reference image's statistics give."""
        reference_moments = compute_moments(reference)
        gain, offset = self.compute_gain_and_offset(reference_moments, _to_float64(parameters))
        return apply_gain_and_offset(images, compute_moments(images), gain, offset)


def apply_linear_transforms(
    steps: Sequence[tuple[Linear, Any]], batch: Batch, schema: Schema
) -> Batch:
    """Apply several linear transforms in one pass, and return the fields that change.

    Each step is a transform with its drawn parameters.
    """
    names = [name for name in schema.image_names if not schema.fields[name].holds_ids]
    initial_moments = {name: compute_moments(batch[name]) for name in names}
    moments = dict(initial_moments)
    combined: dict[str, GainAndOffset] = {}

    for transform, parameters in steps:
        previous_moments = dict(moments)
        for name, reference in transform.get_references(schema).items():
            gain, offset = transform.compute_gain_and_offset(
                previous_moments[reference], _to_float64(parameters)
            )
            moments[name] = previous_moments[name].transform(gain, offset)
            previous_gain, previous_offset = combined.get(name, (1.0, 0.0))
            combined[name] = (previous_gain * gain, previous_offset * gain + offset)

    return {
        name: apply_gain_and_offset(batch[name], initial_moments[name], gain, offset)
        for name, (gain, offset) in combined.items()
    }


def apply_gain_and_offset(
    images: tf.Tensor, moments: ChannelMoments, gain: tf.Tensor, offset: tf.Tensor
) -> tf.Tensor:
    """Return `gain * images + offset` as float32. `moments` are those of the images."""

    def tile_as_float32(per_channel: tf.Tensor) -> tf.Tensor:
        """Repeat per-channel values along an image row, as float32."""
        return tile_along_row(tf.cast(per_channel, tf.float32), images)

    # A pivot near the mean is subtracted first. Otherwise the huge gain of a nearly flat image
    # would magnify the rounding error.
    pivot = tf.round(moments.mean) if images.dtype == tf.uint8 else moments.mean
    channel_gain = gain * tf.ones_like(pivot)
    new_pivot = pivot * gain + offset

    row_pivot = tile_as_float32(pivot)
    row_gain = tile_as_float32(channel_gain)
    row_new_pivot = tile_as_float32(new_pivot)
    rows = tf.cast(to_rows(images), tf.float32)
    return reshape_like((rows - row_pivot) * row_gain + row_new_pivot, images)


def _to_float64(tensors: Any) -> Any:
    """Cast every tensor in a nested structure to float64."""
    return tf.nest.map_structure(lambda tensor: tf.cast(tensor, tf.float64), tensors)


def compute_moments(images: tf.Tensor) -> ChannelMoments:
    """Return the mean and variance of each channel of [batch, height, width, channels] images."""
    _, height, width, channels = images.shape
    if images.dtype == tf.uint8:
        sums, square_sums = _compute_exact_sums(images)
        mean = sums / (height * width)
        mean_square = square_sums / (height * width)
        variance = mean_square - tf.square(mean)
    else:
        mean = compute_channel_means(images)
        squared_errors = tf.square(to_rows(images) - tile_along_row(mean, images))
        variance = compute_channel_means(reshape_like(squared_errors, images))

    mean, variance = _to_float64((mean, variance))
    return ChannelMoments(mean, variance, height * width * channels)


def _compute_exact_sums(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the sums of uint8 pixels and of their squares, as float64 [batch, channels]."""
    _, height, width, channels = images.shape
    # XLA adds strips of rows to each other far faster than it reduces an axis.
    rows = tf.pad(to_rows(images), [[0, 0], [0, -height % NUM_STRIPS], [0, 0]])
    strips = [tf.cast(strip, tf.int32) for strip in tf.split(rows, NUM_STRIPS, axis=1)]

    def sum_by_channel(parts: list[tf.Tensor]) -> tf.Tensor:
        """Return the total of some partial column sums for each image and channel, in float64."""
        column_sums = tf.reduce_sum(tf.cast(tf.add_n(parts), tf.float64), axis=1)
        return tf.reduce_sum(tf.reshape(column_sums, [-1, width, channels]), axis=1)

    return sum_by_channel(strips), sum_by_channel([strip * strip for strip in strips])
