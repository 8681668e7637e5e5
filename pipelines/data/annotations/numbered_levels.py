"""Detecting instance masks, which give each object its own number, among masks of classes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pipelines.core import UserError
from pipelines.data.annotations.mask_ids import DEFAULT_IGNORED_LEVELS
from pipelines.data.annotations.mask_levels import MaskLevels

MAX_CLASSES_PER_IMAGE = 50  # Scene parsing datasets have up to about 30.
MAX_CONSECUTIVE_CLASSES_PER_IMAGE = 24  # the limit if an image's levels have almost no gaps
# The fullest mask must have this many levels, because a few nested classes, such as the parts of
# an organ, also have no gaps.
MIN_INSTANCES = 5


def reject_instance_masks(
    levels: MaskLevels, read_part: Callable[[int], np.ndarray], root: Path
) -> None:
    """Raise a `UserError` if the masks' levels seem to be object numbers instead of classes.

    They do if they are numbered like a count and, in the mask with the most levels, most levels
    are one connected region each.

    `read_part` returns the [height, width, 1] levels of one of `levels.parts`.
    """
    parts, part_levels, _ = levels.part_counts.T
    is_object = (part_levels > 0) & ~np.isin(part_levels, DEFAULT_IGNORED_LEVELS)
    parts = parts[is_object]
    part_levels = part_levels[is_object]
    if not len(parts):
        return

    level_counts = np.bincount(parts)  # how many levels each part has
    max_levels = np.zeros(parts.max() + 1, int)
    np.maximum.at(max_levels, parts, part_levels)
    # A density of 1 means that a part has every level from 1 to its highest.
    densities = level_counts[level_counts > 0] / max_levels[level_counts > 0]

    # Each image may number its objects from 1, whereas any class can be absent from an image.
    distinct_level_counts = set(level_counts.tolist()) - {0}
    is_numbered_per_image = np.mean(densities == 1) > 0.9 and len(distinct_level_counts) >= 3
    # Or the numbering continues from image to image, so that no level occurs twice.
    are_levels_distinct = len(np.unique(part_levels)) > 0.9 * len(part_levels)
    is_numbered_globally = len(densities) >= 3 and are_levels_distinct
    is_dense = densities.mean() > 0.8
    max_classes = MAX_CONSECUTIVE_CLASSES_PER_IMAGE if is_dense else MAX_CLASSES_PER_IMAGE
    has_too_many_levels = level_counts.max() > max_classes
    looks_numbered = is_numbered_per_image or is_numbered_globally or has_too_many_levels
    if level_counts.max() < MIN_INSTANCES or not looks_numbered:
        return

    fullest_mask = read_part(int(level_counts.argmax()))[..., 0]
    if _compute_instance_fraction(fullest_mask) > 0.75:
        raise UserError(
            f"The masks in {root} seem to number their objects, as instance masks do: one has "
            f"{level_counts.max():,} levels, each in one place. To find each object, use "
            "dataset=image_instances. To learn all objects as one class, set "
            "dataset.mask_threshold=1. If the levels are classes, name them in classes.txt or set "
            "dataset.num_classes."
        )


def _compute_instance_fraction(mask: np.ndarray) -> float:
    """Return the fraction of a [height, width] mask's nonzero levels that look like one object.

    Such a level is a single connected blob, and is not a layer that joins two opposite edges.
    """
    from skimage.measure import label

    blobs = label(mask, background=0, connectivity=2)
    blob_ids, first_pixels = np.unique(blobs, return_index=True)
    blob_levels = mask.ravel()[first_pixels]

    top_to_bottom = np.intersect1d(blobs[0], blobs[-1])
    left_to_right = np.intersect1d(blobs[:, 0], blobs[:, -1])
    is_layer = np.isin(blob_ids, np.concatenate([top_to_bottom, left_to_right]))

    levels, blob_counts = np.unique(blob_levels[blob_levels != 0], return_counts=True)
    return float(np.mean((blob_counts == 1) & ~np.isin(levels, blob_levels[is_layer])))
