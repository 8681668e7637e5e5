"""Colour transforms and noise. They work on floats on the 0-255 scale, and only `Clip` clips."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from pydantic import NonNegativeFloat

from pipelines.core import Batch, Schema
from pipelines.transforms.base import Colour, Corruption, Stage
from pipelines.transforms.draw import Draw
from pipelines.transforms.linear import ChannelMoments, GainAndOffset, LinearColour
from pipelines.transforms.pixels import (
    compute_channel_means,
    expand_to_images,
    get_value_span,
    reshape_like,
    tile_along_row,
    to_rows,
    xla_compile,
)

Range = tuple[NonNegativeFloat, NonNegativeFloat]  # the limits of a uniformly drawn factor


@dataclass(frozen=True, kw_only=True)
class Brightness(LinearColour):
    """Add a random offset between `-delta` and `delta` to each image, on the 0-255 scale."""

    delta: NonNegativeFloat = 63.0

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        """Draw one brightness offset for each example."""
        return draw.uniform(-self.delta, self.delta)

    def compute_gain_and_offset(self, moments: ChannelMoments, delta: tf.Tensor) -> GainAndOffset:
        """Return a gain of 1, and the drawn brightness as the offset."""
        return tf.ones_like(moments.mean), delta[:, None]


@dataclass(frozen=True, kw_only=True)
class Contrast(LinearColour):
    """Multiply each pixel's distance from its channel's mean by a random factor."""

    factor: Range = (0.2, 1.8)

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        """Draw one contrast factor for each example."""
        return draw.uniform(*self.factor)

    def compute_gain_and_offset(self, moments: ChannelMoments, factor: tf.Tensor) -> GainAndOffset:
        """Return the gain and offset that scale each channel around its mean."""
        return factor[:, None], (1 - factor[:, None]) * moments.mean


@dataclass(frozen=True, kw_only=True)
class ColorDistort(Colour):
    """Randomly change brightness, saturation, hue and contrast.

    Brightness comes first. Contrast comes either before or after saturation and hue, at random.
    """

    brightness: NonNegativeFloat = 32.0  # the largest offset, on the 0-255 scale
    saturation: Range = (0.5, 1.5)
    contrast: Range = (0.5, 1.5)
    hue: NonNegativeFloat = 0.2  # the largest shift, as a fraction of the colour wheel

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        """Draw each example's brightness, saturation, contrast and hue, and their order."""
        return {
            "brightness": draw.uniform(-self.brightness, self.brightness),
            "saturation": draw.uniform(*self.saturation),
            "contrast": draw.uniform(*self.contrast),
            "hue": draw.uniform(-self.hue, self.hue),
            "contrast_first": draw.bernoulli(0.5),
        }

    def recolour(self, images: tf.Tensor, reference: tf.Tensor, parameters: Batch) -> tf.Tensor:
        """Change the images' brightness, saturation, hue and contrast, in each one's order."""
        # Contrast is applied at both points in the order, with a factor of 1 at one of them.
        early_contrast = tf.where(parameters["contrast_first"], parameters["contrast"], 1.0)
        late_contrast = tf.where(parameters["contrast_first"], 1.0, parameters["contrast"])
        means = compute_channel_means(reference) + parameters["brightness"][:, None]

        def apply_all_but_late_contrast(pixels: tf.Tensor) -> tf.Tensor:
            """Change the brightness, the contrast if it comes first, the saturation and the hue."""
            pixels = pixels + expand_to_images(parameters["brightness"])
            pixels = _adjust_contrast(pixels, means, early_contrast)
            return _adjust_saturation_and_hue(pixels, parameters["saturation"], parameters["hue"])

        new_images = apply_all_but_late_contrast(images)
        new_reference = (
            new_images if reference is images else apply_all_but_late_contrast(reference)
        )
        return _adjust_contrast(new_images, compute_channel_means(new_reference), late_contrast)


@dataclass(frozen=True, kw_only=True)
class Noise(Corruption):
    """Add independent Gaussian noise to every value of the input images."""

    stage = Stage.NOISE
    is_fusable = True

    deviation: NonNegativeFloat = 0.1  # the standard deviation, on the 0-1 scale

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        """Draw standard normal noise in the shape of each input."""
        return {name: draw.normal(schema.get_image_shape(name)) for name in schema.input_names}

    def apply(self, batch: Batch, noise: Batch, schema: Schema) -> Batch:
        """Add the drawn Gaussian noise to each input image."""
        changed = {}
        for name in noise:
            std = get_value_span(schema.fields[name]) * self.deviation
            changed[name] = tf.cast(batch[name], tf.float32) + std * noise[name]
        return changed


@dataclass(frozen=True, kw_only=True)
class Clip(Colour):
    """Clip pixel values to the range from 0 to 255."""

    stage = Stage.CLIP
    is_fusable = True

    def recolour(self, images: tf.Tensor, reference: tf.Tensor, parameters: Any) -> tf.Tensor:
        """Clip the pixel values to the range from 0 to 255."""
        return tf.clip_by_value(images, 0.0, 255.0)


@xla_compile
def _adjust_contrast(images: tf.Tensor, means: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Multiply each pixel's distance from `means` [batch, channels] by `factor` [batch]."""
    row_means = tile_along_row(means, images)
    return reshape_like((to_rows(images) - row_means) * factor[:, None, None] + row_means, images)


@xla_compile
def _adjust_saturation_and_hue(
    images: tf.Tensor, saturation_factor: tf.Tensor, hue_shift: tf.Tensor
) -> tf.Tensor:
    """Scale each RGB image's saturation and shift its hue. Return grey images unchanged."""
    if images.shape[-1] == 1:
        return images
    hue, saturation, value = tf.unstack(tf.image.rgb_to_hsv(images), axis=-1)
    hue += hue_shift[:, None, None]
    saturation = tf.clip_by_value(saturation * saturation_factor[:, None, None], 0.0, 1.0)
    return tf.image.hsv_to_rgb(tf.stack([hue - tf.floor(hue), saturation, value], axis=-1))
