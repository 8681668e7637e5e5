"""Loaded examples, cut to the frame and stacked. The same code runs here and in workers."""

import numpy as np

from pipelines.core import Batch, Crop, Example, Frame
from pipelines.core.arrays import aligned_array
from pipelines.core.geometry import View, padded_view
from pipelines.datasets.data import Data
from pipelines.datasets.examples import BOX, ORIGINAL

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
    if late_resize := data.dataset.late_resize:
        originals = np.array([example[ORIGINAL] for example in examples])
        sizes = originals[:, :2]
        sizes = sizes if crop and crop.is_relative else late_resize.size_for(sizes)
    else:
        sizes = np.array(list(map(data.schema.size_of, examples)))
    if frame is None:
        return padded_view(sizes)
    windows = None
    if crop:
        crop.aim(windows := crop.windows(uniform, sizes, frame), uniform, examples, data.schema)
    return frame.view(sizes, windows)._replace(originals=originals)
