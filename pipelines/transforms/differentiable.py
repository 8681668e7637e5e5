"""A preset's transforms in a form that a gradient passes through (Zhao et al., 2020)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from pipelines.core import Kind, Schema, log
from pipelines.transforms import warping
from pipelines.transforms.base import Geometric, Stage, Transform
from pipelines.transforms.colour import Brightness, Clip, Contrast, Noise
from pipelines.transforms.corruption import Erase
from pipelines.transforms.draw import Draw
from pipelines.transforms.geometry import QuarterTurn
from pipelines.transforms.normalization import LUMA, normalization_of
from pipelines.transforms.pixels import per_image
from pipelines.transforms.policies import Policy, chosen, chosen_maps
from pipelines.transforms.policy_ops import FILTERS, TABLES

KINDS = (Geometric, Policy, Brightness, Contrast, Noise, Clip, Erase)
BLENDS = ("brightness", "contrast", "color")


class Differentiable:
    def __init__(self, transforms: Mapping[str, Transform], schema: Schema, field: str) -> None:
        self.field = field
        as_input = replace(schema.fields[field], kind=Kind.INPUT)
        self.schema = replace(schema, fields={field: as_input})
        self.normalization = normalization_of(schema.fields[field])
        self.steps: dict[str, Transform] = {}
        for name, transform in sorted(transforms.items(), key=lambda step: step[1].stage):
            if isinstance(transform, QuarterTurn):
                log.warning("%s is left out: nothing would show which way is up.", name)
            elif not isinstance(transform, KINDS):
                log.warning("%s is left out: it cannot be applied to generated images.", name)
            else:
                self.steps[name] = transform
            if isinstance(transform, Policy):
                rest = ", ".join(op for op in (*TABLES, *FILTERS) if op not in BLENDS)
                log.warning("%s leaves out %s, which pass no gradient.", name, rest)

    def __call__(self, images: tf.Tensor, draw: Draw) -> tf.Tensor:
        """From normalized images to normalized ones. One draw always does the same."""
        for name, transform in self.steps.items():
            drawn = transform.parameters(draw.fork(name), self.schema)
            if transform.stage > Stage.NORMALIZE:
                images = self._applied(transform, images, drawn)
            else:
                pixels = self._applied(transform, self.normalization.undone(images), drawn)
                images = self.normalization.normalized(pixels)
        return images

    def _applied(self, transform: Transform, images: tf.Tensor, drawn: Any) -> tf.Tensor:
        if isinstance(transform, Geometric):
            return warping.nearest(images, drawn)
        if isinstance(transform, Policy):
            for ops, amounts in drawn:
                maps = chosen_maps(ops, amounts, self.schema.fixed_size)
                images = warping.nearest(images, maps)
                images = chosen(ops, _blends(images, per_image(amounts)), images)
            return images
        return transform.apply({self.field: images}, drawn, self.schema)[self.field]


def _blends(images: tf.Tensor, factor: tf.Tensor) -> dict[str, tf.Tensor]:
    """The policy's ops that move away from black, from the mean and from grey."""
    grey = tf.reduce_sum(images * (LUMA if images.shape[-1] == 3 else 1.0), -1, keepdims=True)
    starts = (0.0, tf.reduce_mean(grey, [1, 2], keepdims=True), grey)
    return {
        name: tf.clip_by_value(start + factor * (images - start), 0.0, 255.0)
        for name, start in zip(BLENDS, starts, strict=True)
    }
