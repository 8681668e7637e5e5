"""Transforms that damage the inputs: random erasing (Zhong et al., 2020), and blur with noise."""

import math
from dataclasses import dataclass

import tensorflow as tf
from pydantic import PositiveFloat

from pipelines.core import Batch, Probability, Schema
from pipelines.transforms.base import Corruption, Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import expand_to_images, get_value_span, make_box_mask

ERASE_ATTEMPTS = 10
ErasedBoxes = tuple[tf.Tensor, tf.Tensor]  # top-left corners and sizes, each [batch, 2] as y x
StdRange = tuple[float, float]  # the limits of a uniformly drawn standard deviation


@dataclass(frozen=True, kw_only=True)
class Erase(Corruption):
    """Set one random rectangle of each input image to 0, after normalization (random erasing)."""

    stage = Stage.ERASE
    is_fusable = True

    probability: Probability = 0.25
    area: tuple[Probability, Probability] = (0.02, 0.33)  # as a fraction of the image
    aspect: tuple[PositiveFloat, PositiveFloat] = (0.3, 3.3)  # height divided by width

    def parameters(self, draw: Draw, schema: Schema) -> ErasedBoxes:
        """Draw the box to erase from each image. An image that is not erased gets an empty box."""
        size = schema.fixed_size
        areas = draw.uniform(*self.area, shape=[ERASE_ATTEMPTS]) * math.prod(size)
        min_log_aspect, max_log_aspect = map(math.log, self.aspect)
        aspects = tf.exp(draw.uniform(min_log_aspect, max_log_aspect, [ERASE_ATTEMPTS]))
        attempted_sizes = tf.round(tf.sqrt(tf.stack([areas * aspects, areas / aspects], axis=-1)))

        # Each image uses the first of its attempts that fits inside it.
        fits = tf.reduce_all(attempted_sizes < size, axis=-1)
        is_first_fit = fits & (tf.cumsum(tf.cast(fits, tf.int32), axis=1) == 1)
        is_used = is_first_fit & draw.bernoulli(self.probability)[:, None]
        box_sizes = tf.reduce_sum(tf.where(is_used[..., None], attempted_sizes, 0.0), axis=1)

        corners = draw.uniform(shape=[2]) * (size - box_sizes + 1)
        return tf.cast(corners, tf.int32), tf.cast(box_sizes, tf.int32)

    def apply(self, batch: Batch, boxes: ErasedBoxes, schema: Schema) -> Batch:
        """Set the drawn rectangle of each normalized input image to 0."""
        corners, box_sizes = boxes
        changed = {}
        for name in schema.input_names:
            is_erased = make_box_mask(corners, box_sizes, batch[name], schema.fields[name].scale)
            changed[name] = tf.where(is_erased, 0.0, batch[name])
        return changed


@dataclass(frozen=True, kw_only=True)
class Degrade(Transform):
    """Apply Gaussian blur and then Gaussian noise to the field named "input".

    An 8-bit image is then clipped and rounded, as it would be in a file.
    """

    stage = Stage.NOISE

    blur: StdRange  # in pixels
    noise: StdRange  # on the 0-255 scale

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        """Draw the standard deviation of each image's blur, and any noise itself."""
        parameters = {"blur": draw.uniform(*self.blur)}
        if max(self.noise):
            stds = expand_to_images(draw.uniform(*self.noise))
            parameters["noise"] = stds * draw.normal(schema.get_image_shape("input"))
        return parameters

    def apply(self, batch: Batch, parameters: Batch, schema: Schema) -> Batch:
        """Blur the input images, add noise, and round them as a saved file would be."""
        images = tf.cast(batch["input"], tf.float32)
        if max(self.blur):
            images = _blur_images(images, parameters["blur"], radius=math.ceil(4 * max(self.blur)))

        noise = parameters.get("noise", 0.0)
        spec = schema.fields["input"]
        if spec.raster:
            return {"input": images + noise * (get_value_span(spec) / 255)}
        return {"input": tf.round(tf.clip_by_value(images + noise, 0.0, 255.0))}


def _blur_images(images: tf.Tensor, stds: tf.Tensor, radius: int) -> tf.Tensor:
    """Blur each image with a Gaussian of its own standard deviation, repeating the edge pixels.

    `images` is [batch, height, width, channels], and `stds` is [batch].
    """
    offsets = tf.range(-radius, radius + 1, dtype=tf.float32)
    kernels = tf.nn.softmax(-tf.square(offsets / tf.maximum(stds, 1e-3)[:, None]) / 2)

    for axis in (1, 2):
        length = images.shape[axis]
        total = 0.0
        for tap in range(2 * radius + 1):
            indices = tf.clip_by_value(tf.range(length) + tap - radius, 0, length - 1)
            total += expand_to_images(kernels[:, tap]) * tf.gather(images, indices, axis=axis)
        images = total
    return images
