"""Telling masks that number their objects from masks of classes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pipelines.core import UserError
from pipelines.data.annotations.mask_ids import USUALLY_IGNORED
from pipelines.data.annotations.mask_levels import Levels

MANY_CLASSES = 50  # in one image; scene parsing has up to about 30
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
    is_gapless = (highest == counts)[counts > 0]
    is_counted = is_gapless.mean() > 0.9 and len(set(counts.tolist()) - {0}) >= 3
    if counts.max() <= MANY_CLASSES and not (is_counted and counts.max() >= FEWEST_OBJECTS):
        return
    if _fraction_in_one_blob(read_part(int(counts.argmax()))[..., 0]) > 0.75:
        raise UserError(
            f"The masks in {root} seem to number their objects, as instance masks do: one has "
            f"{counts.max():,} levels, each in one place. To learn all objects as one class, set "
            "dataset.mask_threshold=1. If the levels are classes, name them in classes.txt or set "
            "dataset.num_classes."
        )


def _fraction_in_one_blob(levels: np.ndarray) -> float:
    from skimage.measure import label

    blobs = label(levels, background=0, connectivity=2)
    _, firsts = np.unique(blobs, return_index=True)
    blob_levels = levels.ravel()[firsts]
    _, blob_counts = np.unique(blob_levels[blob_levels != 0], return_counts=True)
    return float(np.mean(blob_counts == 1))
