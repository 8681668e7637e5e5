"""Differentiable augmentation for GANs (DiffAugment; Zhao et al., 2020)."""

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
from pipelines.transforms.normalization import LUMA_WEIGHTS, get_normalization
from pipelines.transforms.pixels import expand_to_images
from pipelines.transforms.policies import Policy, select_by_op, select_matrices
from pipelines.transforms.policy_ops import FILTER_OPS, TABLE_OPS

SUPPORTED_TRANSFORMS = (Geometric, Policy, Brightness, Contrast, Noise, Clip, Erase)
BLEND_OPS = ("brightness", "contrast", "color")  # the policies' colour ops that have a gradient


class DifferentiableAugment:
    """A preset's transforms, applied to one image field so that gradients pass through them.

    Transforms and policy ops that cannot be applied in that way are left out, with a warning.
    """

    def __init__(self, transforms: Mapping[str, Transform], schema: Schema, field: str) -> None:
        """Keep the transforms that can be applied to generated images, and note the others."""
        self.field = field
        input_spec = replace(schema.fields[field], kind=Kind.INPUT)
        self.schema = replace(schema, fields={field: input_spec})
        self.normalization = get_normalization(schema.fields[field])

        self.steps: dict[str, Transform] = {}
        for name, transform in sorted(transforms.items(), key=lambda item: item[1].stage):
            if isinstance(transform, QuarterTurn):
                log.warning("%s is left out: the generator could not learn which way is up.", name)
            elif not isinstance(transform, SUPPORTED_TRANSFORMS):
                log.warning("%s is left out: it cannot be applied to generated images.", name)
            else:
                self.steps[name] = transform
            if isinstance(transform, Policy):
                skipped = ", ".join(op for op in (*TABLE_OPS, *FILTER_OPS) if op not in BLEND_OPS)
                log.warning("%s leaves out %s, which are not differentiable.", name, skipped)

    def __call__(self, images: tf.Tensor, draw: Draw) -> tf.Tensor:
        """Augment a batch of normalized images, and return them normalized.

        Calls with the same `draw` apply the same augmentation.
        """
        for name, transform in self.steps.items():
            parameters = transform.parameters(draw.fork(name), self.schema)
            if transform.stage > Stage.NORMALIZE:
                images = self._apply_transform(transform, images, parameters)
            else:
                pixels = self.normalization.denormalize(images)
                pixels = self._apply_transform(transform, pixels, parameters)
                images = self.normalization.normalize(pixels)
        return images

    def _apply_transform(
        self, transform: Transform, images: tf.Tensor, parameters: Any
    ) -> tf.Tensor:
        """Apply the differentiable form of one transform to a batch of float images."""
        if isinstance(transform, Geometric):
            return warping.warp_nearest(images, parameters)
        if isinstance(transform, Policy):
            for ops, amounts in parameters:
                matrices = select_matrices(ops, amounts, self.schema.fixed_size)
                images = warping.warp_nearest(images, matrices)
                blends = _apply_blend_ops(images, expand_to_images(amounts))
                images = select_by_op(ops, blends, images)
            return images
        return transform.apply({self.field: images}, parameters, self.schema)[self.field]


def _apply_blend_ops(images: tf.Tensor, factor: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return the result of each of `BLEND_OPS` on float images, by the op's name.

    They scale the distance from black, from the image's mean and from its grey version.
    """
    weights = LUMA_WEIGHTS if images.shape[-1] == 3 else 1.0
    grey = tf.reduce_sum(images * weights, -1, keepdims=True)
    origins = (0.0, tf.reduce_mean(grey, [1, 2], keepdims=True), grey)
    return {
        name: tf.clip_by_value(origin + factor * (images - origin), 0.0, 255.0)
        for name, origin in zip(BLEND_OPS, origins, strict=True)
    }
