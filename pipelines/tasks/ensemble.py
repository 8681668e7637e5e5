"""Combining several trained tasks into one task that averages their predictions."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, Schema
from pipelines.io import storage
from pipelines.tasks.base import Task
from pipelines.tasks.headed import PooledTask
from pipelines.transforms.normalization import from_pixels, to_pixels


class EnsembleMember(NamedTuple):
    """One trained task of an ensemble, and the field of the batch that has its input."""

    task: Task
    image_field: str  # holds the images as this task frames and normalizes them


def build_ensemble(
    members: Sequence[EnsembleMember], ensemble_weights: np.ndarray | None = None
) -> Task:
    """Return a copy of the first member's task whose `predict` averages all the members.

    The members' networks must already be loaded. `ensemble_weights` is [members, examples], and is
    looked up by each example's `index`. A single member's task is returned as it is.
    """
    first_task = members[0].task
    if len(members) == 1:
        return first_task
    backbone_hashes = [_hash_frozen_backbone(member) for member in members]

    def predict(batch: Batch) -> Batch:
        """Average the members' estimates for a batch, and postprocess the mean."""
        estimates = []
        features_by_backbone = {}
        for (task, image_field), backbone_hash in zip(members, backbone_hashes, strict=True):
            images = batch[image_field]
            # Each fold normalizes a raster with statistics of its own.
            if task.schema.raster != first_task.schema.raster:
                images = _renormalize(images, first_task.schema, task.schema)
            member_batch = batch | {first_task.schema.image_names[0]: images}

            # The folds of a linear probe have the same frozen backbone, which is run only once.
            if backbone_hash and isinstance(task, PooledTask):
                if backbone_hash not in features_by_backbone:
                    pooled = task.backbone(images, training=False)["pooled"]
                    features_by_backbone[backbone_hash] = pooled
                member_batch["features"] = features_by_backbone[backbone_hash]
            estimates.append(task.estimate(member_batch))

        weights = None
        if ensemble_weights is not None:
            weights = tf.gather(ensemble_weights, batch["index"], axis=1)
        output_type = first_task.output_type(first_task.schema)
        return first_task.postprocess(output_type.average(estimates, weights))

    ensemble = copy.copy(first_task)
    vars(ensemble)["predict"] = predict
    return ensemble


def _renormalize(images: tf.Tensor, old_schema: Schema, new_schema: Schema) -> tf.Tensor:
    """Convert rasters from one schema's normalization to another's. Missing values stay missing."""
    old_spec = old_schema.fields[old_schema.image_names[0]]
    new_spec = new_schema.fields[new_schema.image_names[0]]
    normalized_nan = from_pixels(np.full((1, 1, 1, old_schema.channels), np.nan), old_spec)
    is_missing = images == normalized_nan
    pixels = tf.where(is_missing, np.nan, to_pixels(images, old_spec))
    return from_pixels(pixels, new_spec)


def _hash_frozen_backbone(member: EnsembleMember) -> str | None:
    """Return a hash that is equal for members whose frozen backbones give the same features.

    Return None if the member's task cannot use precomputed features.
    """
    task, image_field = member
    if not (isinstance(task, PooledTask) and task.accepts_precomputed_features):
        return None
    weight_bytes = [weights.tobytes() for weights in task.backbone.get_weights()]
    return storage.compute_digest([image_field, task.model, *weight_bytes])
