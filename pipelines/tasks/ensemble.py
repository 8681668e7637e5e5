"""Several trained tasks as one."""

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


class Member(NamedTuple):
    task: Task
    view: str  # the field that has the image as this one frames and normalizes it


def joined(members: Sequence[Member], counts_for: np.ndarray | None = None) -> Task:
    """The first task, whose `predict` now averages them all. Their weights must be loaded.

    `counts_for` is [members, examples], and says which of them has a say on each `index`.
    """
    lead = members[0].task
    if len(members) == 1:
        return lead
    backbones = list(map(_frozen_backbone, members))

    def predict(batch: Batch) -> Batch:
        estimates, features = [], {}
        for (task, view), key in zip(members, backbones, strict=True):
            images = batch[view]
            if task.schema.raster != lead.schema.raster:  # each fold has statistics of its own
                images = _normalized_anew(images, lead.schema, task.schema)
            own = batch | {lead.schema.images[0]: images}
            if key and isinstance(task, PooledTask):  # folds of a linear probe share it
                if key not in features:
                    features[key] = task.backbone(images, training=False)["pooled"]
                own["features"] = features[key]
            estimates.append(task.estimate(own))
        weights = None if counts_for is None else tf.gather(counts_for, batch["index"], axis=1)
        return lead.concluded(lead.output_type(lead.schema).average(estimates, weights))

    joint = copy.copy(lead)
    vars(joint)["predict"] = predict
    return joint


def _normalized_anew(images: tf.Tensor, before: Schema, after: Schema) -> tf.Tensor:
    ours, theirs = (each.fields[each.images[0]] for each in (before, after))
    is_missing = images == from_pixels(np.full((1, 1, 1, before.channels), np.nan), ours)
    return from_pixels(tf.where(is_missing, np.nan, to_pixels(images, ours)), theirs)


def _frozen_backbone(member: Member) -> str | None:
    task, view = member
    if not (isinstance(task, PooledTask) and task.takes_features):
        return None
    return storage.digest(
        [view, task.model, *(each.tobytes() for each in task.backbone.get_weights())]
    )
