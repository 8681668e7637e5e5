"""Telling masks that number their objects from masks of classes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pipelines.core import UserError
from pipelines.data.annotations.mask_ids import USUALLY_IGNORED
from pipelines.data.annotations.mask_levels import Levels

MANY_CLASSES = 50  # in one image; scene parsing has up to about 30
MANY_IN_A_ROW = 24  # levels of one image that are nearly consecutive
FEWEST_OBJECTS = 5  # in the fullest mask, since nested parts such as an organ's are gapless too


def refuse_object_numbers(
    levels: Levels, read_part: Callable[[int], np.ndarray], root: Path
) -> None:
    """Stop if each level of the fullest mask is one blob, and the levels look like a count.

    `read_part` gives the [height, width, 1] levels of one of `levels.parts`.
    """
    parts, part_levels, _ = levels.counts.T
    is_object = (part_levels > 0) & ~np.isin(part_levels, USUALLY_IGNORED)
    parts, part_levels = parts[is_object], part_levels[is_object]
    if not len(parts):
        return
    counts, highest = np.bincount(parts), np.zeros(parts.max() + 1, int)
    np.maximum.at(highest, parts, part_levels)
    # Each image counts its objects from 1, while a class may be absent from any image.
    density = counts[counts > 0] / highest[counts > 0]
    is_counted = np.mean(density == 1) > 0.9 and len(set(counts.tolist()) - {0}) >= 3
    # Or the count runs on from image to image, so that no level comes twice.
    runs_on = len(density) >= 3 and len(np.unique(part_levels)) > 0.9 * len(part_levels)
    most_classes = MANY_IN_A_ROW if density.mean() > 0.8 else MANY_CLASSES
    if counts.max() < FEWEST_OBJECTS or not (is_counted or runs_on or counts.max() > most_classes):
        return
    if _fraction_of_objects(read_part(int(counts.argmax()))[..., 0]) > 0.75:
        raise UserError(
            f"The masks in {root} seem to number their objects, as instance masks do: one has "
            f"{counts.max():,} levels, each in one place. To learn all objects as one class, set "
            "dataset.mask_threshold=1. If the levels are classes, name them in classes.txt or set "
            "dataset.num_classes."
        )


def _fraction_of_objects(levels: np.ndarray) -> float:
    """Return the fraction of a mask's levels that are one blob, and no layer from edge to edge."""
    from skimage.measure import label

    blobs = label(levels, background=0, connectivity=2)
    ids, firsts = np.unique(blobs, return_index=True)
    blob_levels = levels.ravel()[firsts]
    spanning = [np.intersect1d(side[0], side[-1]) for side in (blobs, blobs.T)]
    is_layer = np.isin(ids, np.concatenate(spanning))
    values, blob_counts = np.unique(blob_levels[blob_levels != 0], return_counts=True)
    return float(np.mean((blob_counts == 1) & ~np.isin(values, blob_levels[is_layer])))
