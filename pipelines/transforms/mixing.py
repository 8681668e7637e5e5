"""MixUp (Zhang et al., 2018) and CutMix (Yun et al., 2019)."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from pydantic import PositiveFloat
from scipy.special import betaincinv

from pipelines.core import Batch, Kind, Probability, Schema
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import inside, per_image

QUANTILES = 4096


@dataclass(frozen=True, kw_only=True)
class Mix(Transform):
    """Blend each image with its neighbour in the batch, or paste in a box of it.

    Adds `partner_label`, and `label_weight`: the share that is the example's own. Partners
    are fixed pairs, so a worker's slice of a batch holds both. Named tags are blended instead.
    Where there are masks of ids it only pastes, and those too.
    """

    stage = Stage.MIX
    fuses = True

    probability: Probability = 1.0
    cutmix_share: Probability = 0.5
    mixup_alpha: PositiveFloat = 0.2
    cutmix_alpha: PositiveFloat = 1.0

    def objection(self, schema: Schema) -> str | None:
        if not (schema.named(Kind.LABEL) or _has_tags(schema) or _id_masks(schema)):
            return "mixing needs class labels"
        if not all(own.may_mix for own in schema.spatial.values()):
            return "targets cannot be mixed"
        return None

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        mixed = draw.bernoulli(self.probability)
        cut = draw.bernoulli(1.0 if _id_masks(schema) else self.cutmix_share)
        size = tf.constant(schema.fixed_size, tf.float32)
        half = tf.sqrt(1 - _beta(draw, self.cutmix_alpha))[:, None] * size / 2
        centre = draw.uniform(shape=[2]) * size
        start, end = (tf.round(tf.clip_by_value(centre + d, 0.0, size)) for d in (-half, half))
        extents = tf.where((mixed & cut)[:, None], end - start, 0.0)
        blend = tf.where(mixed & ~cut, _beta(draw, self.mixup_alpha), 1.0)
        return {
            "corners": tf.cast(start, tf.int32),
            "extents": tf.cast(extents, tf.int32),
            "blend": blend,
            "weight": blend * (1 - tf.reduce_prod(extents / size, axis=1)),
        }

    def apply(self, batch: Batch, drawn: Batch, schema: Schema) -> Batch:
        count = tf.shape(drawn["weight"])[0]
        # The last of an odd batch is its own partner.
        partners = tf.minimum(tf.bitwise.bitwise_xor(tf.range(count), 1), count - 1)

        def mixed(images: tf.Tensor, scale: int) -> tf.Tensor:
            box = inside(drawn["corners"], drawn["extents"], images, scale)
            if images.dtype.is_integer:
                return tf.where(box, tf.gather(images, partners), images)
            own = tf.where(box, 0.0, per_image(drawn["blend"]))
            return own * images + (1 - own) * tf.gather(images, partners)

        names = schema.inputs + _id_masks(schema)
        images = {name: mixed(batch[name], schema.fields[name].scale) for name in names}
        if _has_tags(schema):
            own, tags = drawn["weight"][:, None], batch["tags"]
            return images | {"tags": own * tags + (1 - own) * tf.gather(tags, partners)}
        if not schema.named(Kind.LABEL):
            return images
        return images | {
            "partner_label": tf.gather(batch[schema.named(Kind.LABEL)[0]], partners),
            "label_weight": drawn["weight"],
        }


def _id_masks(schema: Schema) -> list[str]:
    return [name for name in schema.named(Kind.MASK) if schema.fields[name].holds_ids]


def _has_tags(schema: Schema) -> bool:
    return "tags" in schema.fields and bool(schema.fields["tags"].classes)


def _beta(draw: Draw, alpha: float) -> tf.Tensor:
    """By the inverse distribution function: a gamma sampler uses no fixed count of numbers."""
    table = betaincinv(alpha, alpha, (np.arange(QUANTILES) + 0.5) / QUANTILES)
    return tf.gather(table.astype(np.float32), draw.integer(QUANTILES))
