"""Colour changes and noise, on 0-255 floats. Only Clip clips."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from pydantic import NonNegativeFloat

from pipelines.core import Batch, Schema
from pipelines.transforms.base import Colour, Corruption, Stage
from pipelines.transforms.draw import Draw
from pipelines.transforms.linear import Line, LinearColour, Moments
from pipelines.transforms.pixels import (
    along_row,
    as_rows,
    channel_means,
    compiled,
    like,
    per_image,
    span_of,
)

Range = tuple[NonNegativeFloat, NonNegativeFloat]


@dataclass(frozen=True, kw_only=True)
class Brightness(LinearColour):
    """Add up to `delta` levels, either way."""

    delta: NonNegativeFloat = 63.0

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        return draw.uniform(-self.delta, self.delta)

    def line(self, moments: Moments, delta: tf.Tensor) -> Line:
        return tf.ones_like(moments.mean), delta[:, None]


@dataclass(frozen=True, kw_only=True)
class Contrast(LinearColour):
    """Scale about each channel's mean."""

    factor: Range = (0.2, 1.8)

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        return draw.uniform(*self.factor)

    def line(self, moments: Moments, factor: tf.Tensor) -> Line:
        return factor[:, None], (1 - factor[:, None]) * moments.mean


@dataclass(frozen=True, kw_only=True)
class ColorDistort(Colour):
    """Brightness, then saturation and hue, with contrast before or after those two."""

    brightness: NonNegativeFloat = 32.0
    saturation: Range = (0.5, 1.5)
    contrast: Range = (0.5, 1.5)
    hue: NonNegativeFloat = 0.2  # turns of the colour wheel

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        return {
            "brightness": draw.uniform(-self.brightness, self.brightness),
            "saturation": draw.uniform(*self.saturation),
            "contrast": draw.uniform(*self.contrast),
            "hue": draw.uniform(-self.hue, self.hue),
            "contrast_first": draw.bernoulli(0.5),
        }

    def recolour(self, images: tf.Tensor, reference: tf.Tensor, drawn: Batch) -> tf.Tensor:
        early = tf.where(drawn["contrast_first"], drawn["contrast"], 1.0)
        late = tf.where(drawn["contrast_first"], 1.0, drawn["contrast"])
        means = channel_means(reference) + drawn["brightness"][:, None]

        def up_to_late_contrast(pixels: tf.Tensor) -> tf.Tensor:
            pixels = _scaled_about(pixels + per_image(drawn["brightness"]), means, early)
            return _saturated_and_turned(pixels, drawn["saturation"], drawn["hue"])

        changed = up_to_late_contrast(images)
        reference = changed if reference is images else up_to_late_contrast(reference)
        return _scaled_about(changed, channel_means(reference), late)


@dataclass(frozen=True, kw_only=True)
class Noise(Corruption):
    """Fresh Gaussian noise on every value of the inputs."""

    stage = Stage.NOISE
    fuses = True

    deviation: NonNegativeFloat = 0.1  # on the 0-1 scale

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        return {name: draw.normal(schema.shape_of(name)) for name in schema.inputs}

    def apply(self, batch: Batch, noise: Batch, schema: Schema) -> Batch:
        scales = {name: span_of(schema.fields[name]) * self.deviation for name in noise}
        return {k: tf.cast(batch[k], tf.float32) + scales[k] * noise[k] for k in noise}


@dataclass(frozen=True, kw_only=True)
class Clip(Colour):
    """Back to the range of real pixels."""

    stage = Stage.CLIP
    fuses = True

    def recolour(self, images: tf.Tensor, reference: tf.Tensor, parameters: Any) -> tf.Tensor:
        return tf.clip_by_value(images, 0.0, 255.0)


@compiled
def _scaled_about(images: tf.Tensor, means: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    centre = along_row(means, images)
    return like((as_rows(images) - centre) * factor[:, None, None] + centre, images)


@compiled
def _saturated_and_turned(images: tf.Tensor, factor: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    if images.shape[-1] == 1:
        return images
    hue, saturation, value = tf.unstack(tf.image.rgb_to_hsv(images), axis=-1)
    hue += turn[:, None, None]
    saturation = tf.clip_by_value(saturation * factor[:, None, None], 0.0, 1.0)
    return tf.image.hsv_to_rgb(tf.stack([hue - tf.floor(hue), saturation, value], axis=-1))
