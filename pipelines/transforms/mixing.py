"""MixUp (Zhang et al., 2018) and CutMix (Yun et al., 2019)."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from pydantic import PositiveFloat
from scipy.special import betaincinv

from pipelines.core import Batch, Kind, Probability, Schema
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import expand_to_images, make_box_mask

NUM_BETA_QUANTILES = 4096


@dataclass(frozen=True, kw_only=True)
class Mix(Transform):
    """Blend each image with its neighbour in the batch (MixUp), or paste a box from it (CutMix).

    The batch gains `partner_label`, and `label_weight`, which is the weight of the example's own
    label. Named tags are blended instead. Partners are fixed pairs, so a worker's slice of a batch
    holds both. Data with masks of class ids gets only CutMix, which also pastes the masks.
    """

    stage = Stage.MIX
    is_fusable = True

    probability: Probability = 1.0
    cutmix_share: Probability = 0.5  # the fraction of mixed examples that get CutMix
    mixup_alpha: PositiveFloat = 0.2
    cutmix_alpha: PositiveFloat = 1.0

    def objection(self, schema: Schema) -> str | None:
        """Return why MixUp and CutMix cannot apply to this data, or None if they can."""
        if not (
            schema.get_field_names(Kind.LABEL) or _has_tags(schema) or _get_id_mask_names(schema)
        ):
            return "mixing needs class labels"
        if not all(field.can_mix for field in schema.spatial_fields.values()):
            return "this data has targets that cannot be mixed"
        return None

    def parameters(self, draw: Draw, schema: Schema) -> Batch:
        """Draw each example's CutMix box, its MixUp blend, and the weight of its own label.

        The box is empty unless the example gets CutMix, and the blend is 1 unless it gets MixUp.
        """
        is_mixed = draw.bernoulli(self.probability)
        is_cutmix = draw.bernoulli(1.0 if _get_id_mask_names(schema) else self.cutmix_share)

        size = tf.constant(schema.fixed_size, tf.float32)
        half_box = tf.sqrt(1 - _draw_beta(draw, self.cutmix_alpha))[:, None] * size / 2
        centre = draw.uniform(shape=[2]) * size
        top_left = tf.round(tf.clip_by_value(centre - half_box, 0.0, size))
        bottom_right = tf.round(tf.clip_by_value(centre + half_box, 0.0, size))
        box_sizes = tf.where((is_mixed & is_cutmix)[:, None], bottom_right - top_left, 0.0)

        blend = tf.where(is_mixed & ~is_cutmix, _draw_beta(draw, self.mixup_alpha), 1.0)
        return {
            "corners": tf.cast(top_left, tf.int32),
            "extents": tf.cast(box_sizes, tf.int32),
            "blend": blend,
            "weight": blend * (1 - tf.reduce_prod(box_sizes / size, axis=1)),
        }

    def apply(self, batch: Batch, parameters: Batch, schema: Schema) -> Batch:
        """Mix each example with its neighbour in the batch, and combine their labels."""
        batch_size = tf.shape(parameters["weight"])[0]
        # In a batch of odd size, the last example is its own partner.
        partners = tf.minimum(tf.bitwise.bitwise_xor(tf.range(batch_size), 1), batch_size - 1)

        changed = {
            name: _mix_images(batch[name], partners, parameters, schema.fields[name].scale)
            for name in schema.input_names + _get_id_mask_names(schema)
        }

        label_names = schema.get_field_names(Kind.LABEL)
        if _has_tags(schema):
            weight = parameters["weight"][:, None]
            tags = batch["tags"]
            changed["tags"] = weight * tags + (1 - weight) * tf.gather(tags, partners)
        elif label_names:
            changed["partner_label"] = tf.gather(batch[label_names[0]], partners)
            changed["label_weight"] = parameters["weight"]
        return changed


def _mix_images(images: tf.Tensor, partners: tf.Tensor, parameters: Batch, scale: int) -> tf.Tensor:
    """Mix each image with the one at its index in `partners`. Integer ids are never blended."""
    is_in_box = make_box_mask(parameters["corners"], parameters["extents"], images, scale)
    if images.dtype.is_integer:
        return tf.where(is_in_box, tf.gather(images, partners), images)
    weight = tf.where(is_in_box, 0.0, expand_to_images(parameters["blend"]))
    return weight * images + (1 - weight) * tf.gather(images, partners)


def _get_id_mask_names(schema: Schema) -> list[str]:
    """Return the names of the masks that hold class ids."""
    return [name for name in schema.get_field_names(Kind.MASK) if schema.fields[name].holds_ids]


def _has_tags(schema: Schema) -> bool:
    """Return whether the data has a "tags" field whose entries have names."""
    return "tags" in schema.fields and bool(schema.fields["tags"].classes)


def _draw_beta(draw: Draw, alpha: float) -> tf.Tensor:
    """Draw one value for each example from Beta(alpha, alpha), using a table of its quantiles.

    A gamma sampler would not work, because it uses no fixed count of random numbers.
    """
    probabilities = (np.arange(NUM_BETA_QUANTILES) + 0.5) / NUM_BETA_QUANTILES
    quantiles = betaincinv(alpha, alpha, probabilities)
    return tf.gather(quantiles.astype(np.float32), draw.integer(NUM_BETA_QUANTILES))
