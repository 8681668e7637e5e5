"""Loaded examples, cut to the frame and stacked. The same code runs here and in workers."""

import numpy as np

from pipelines.core import Batch, Crop, Example, Frame
from pipelines.core.arrays import aligned_array
from pipelines.core.geometry import View, padded_view
from pipelines.core.mask_search import MaskSearch
from pipelines.data.data import Data
from pipelines.data.examples import BOX, ORIGINAL
from pipelines.loading.cache import Stored

Part = tuple[np.ndarray, Batch]  # some places of a batch, and their fields


def stacked(
    data: Data,
    examples: list[Example | None],
    frame: Frame | None,
    crop: Crop | None,
    uniform: np.ndarray,
) -> Part:
    """Of the examples that are there. `uniform` has the crop's draws for all."""
    places, kept = np.flatnonzero(list(map(bool, examples))), list(filter(None, examples))
    if not kept:
        return places, {}
    view, fields = _view(data, kept, frame, crop, uniform[places]), data.schema.loaded.items()
    batch = {name: own.batched([each[name] for each in kept], view) for name, own in fields}
    batch.setdefault(BOX, view.real_boxes().astype(np.float32))
    return places, batch if frame else batch | {"size": view.sizes.astype(np.int32)}


def cut_patches(
    data: Data, stored: Stored, slots: np.ndarray, frame: Frame, crop: Crop, uniform: np.ndarray
) -> Batch | None:
    """Return what `stacked` would, if every field is a plain patch of a cached image, or None.

    This copies a whole field in one call, and so leaves the interpreter lock to other threads.
    """
    if stored.originals is not None or stored.fields.keys() != data.schema.image_fields.keys():
        return None
    sizes = stored.sizes[slots]
    windows = crop.windows(uniform, sizes, frame)
    corners, extents = windows[:, :2], windows[:, 2:]
    if ((extents != frame.size) | (corners < 0) | (corners + extents > sizes)).any():
        return None
    schema = data.schema
    crop.aim(windows, uniform, lambda row: stored.mask_search(slots[row], schema.rare_ids), schema)
    batch = {name: stored.patches(slots, name, corners, frame.size) for name in stored.fields}
    return batch | {BOX: np.full((len(slots), 4), [0, 0, *frame.size], np.float32)}


def joined(parts: list[Part]) -> Batch:
    """In the order of their places."""
    if len(parts) == 1:
        return parts[0][1]
    order, batch = np.sort(np.concatenate([places for places, _ in parts])), {}
    for name, like in parts[0][1].items():
        batch[name] = aligned_array((len(order), *like.shape[1:]), like.dtype)
        for places, part in parts:
            batch[name][np.searchsorted(order, places)] = part[name]
    return batch


def _view(
    data: Data, examples: list[Example], frame: Frame | None, crop: Crop | None, uniform: np.ndarray
) -> View:
    originals = None
    if deferred := data.geometry.deferred_resize:
        originals = np.array([example[ORIGINAL] for example in examples])
        sizes = originals[:, :2]
        sizes = sizes if crop and crop.is_relative else deferred.size_for(sizes)
    else:
        sizes = np.array(list(map(data.schema.size_of, examples)))
    if frame is None:
        return padded_view(sizes)
    windows = None
    if crop:
        windows = crop.windows(uniform, sizes, frame)
        rare_ids = data.schema.rare_ids
        crop.aim(
            windows, uniform, lambda row: MaskSearch(examples[row]["mask"], rare_ids), data.schema
        )
    return frame.view(sizes, windows)._replace(originals=originals)
