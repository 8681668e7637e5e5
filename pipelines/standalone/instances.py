"""Postprocessing for instance masks: from a network's votes to numbered and measured objects."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pipelines.standalone.boxes import Detector
from pipelines.standalone.common import Arrays
from pipelines.standalone.grouping import FoundObject, crop_object, group_pixels
from pipelines.standalone.model import Prepared
from pipelines.standalone.preprocessing import Placement
from pipelines.standalone.seams import find_in_tiles
from pipelines.standalone.thresholds import Threshold, list_thresholds
from pipelines.standalone.tiles import shift_window

MAX_WHOLE_PIXELS = 2048**2  # A larger image goes through the network in tiles of the next size.
DEFAULT_TILE_SIZE = 1024
MAX_16_BIT_NUMBER = 65535


@dataclass(frozen=True, kw_only=True)
class InstanceSegmenter(Detector):
    """A model that gives objects, best first, and `instances`, in which the Nth has the number N.

    Each object has its row of `boxes`, `scores`, `labels`, `areas` and `centres`.
    """

    scores_name = "quality"

    thresholds: Sequence[float]  # each class's own
    resizes: bool  # If the model resizes its images, tiles would change their scale.

    @property
    def takes_any_size(self) -> bool:
        """Whether an image of any size can be predicted, one window at a time."""
        return not self.resizes

    def predict(
        self, image: Any, threshold: Threshold | None = None, tile: int | None = None, **inputs: Any
    ) -> Arrays:
        """Return an image's objects. One that is larger than `tile` is searched tile by tile."""
        self.check_options(threshold, tile)
        size = image.shape[:2]
        if not tile and self._needs_tiles(size):
            tile = DEFAULT_TILE_SIZE
        if not tile or max(size) <= tile:
            return super().predict(image, threshold, **inputs)

        def find(pixels: np.ndarray) -> list[FoundObject]:
            """Return the objects in one tile, in its own pixels."""
            [outputs] = self.run_batch([self.prepare(pixels, 0.0)])
            return _resize_objects(outputs["objects"], outputs["size"], pixels.shape[:2])

        return join_objects(self._keep(find_in_tiles(find, image, tile), threshold), size, size)

    def run_batch(self, images: Sequence[Prepared]) -> list[Arrays]:
        """Run the network on images of one size, in tiles if they are very large."""
        size = images[0].inputs["images"].shape[:2]
        if not self._needs_tiles(size):
            return super().run_batch(images)

        def find(pixels: np.ndarray) -> list[FoundObject]:
            """Return the objects in one tile of a preprocessed image."""
            maps = self.run_network({"images": pixels[None]})
            return group_pixels({name: values[0] for name, values in maps.items()})

        results = []
        for image in images:
            objects = find_in_tiles(find, image.inputs["images"], DEFAULT_TILE_SIZE)
            results.append(_to_selection(self._keep(objects, image.threshold), size))
        return results

    def select(self, outputs: Arrays, threshold: Threshold | None) -> Arrays:
        """Return the objects in one image's maps that reach their thresholds."""
        objects = self._keep(group_pixels(outputs), threshold)
        return _to_selection(objects, outputs["sides"].shape[:2])

    def to_original(self, outputs: Arrays, placement: Placement) -> Arrays:
        """Return the objects, numbered and measured in the original image's pixels."""
        return join_objects(outputs["objects"], outputs["size"], placement.original_size)

    def encode_image(self, name: str, pixels: np.ndarray) -> tuple[bytes, str]:
        """Return the object numbers as a 16-bit PNG, or as .npy if there are too many."""
        if pixels.dtype != np.uint16:
            return super().encode_image(name, pixels)
        file = io.BytesIO()
        Image.fromarray(pixels[..., 0]).save(file, "PNG")
        return file.getvalue(), ".png"

    def _needs_tiles(self, size: Sequence[int]) -> bool:
        """Return whether an image of this size is too large for the network to take whole."""
        return not self.resizes and size[0] * size[1] > MAX_WHOLE_PIXELS

    def _keep(self, objects: list[FoundObject], threshold: Threshold | None) -> list[FoundObject]:
        """Return the objects that reach a threshold, or else the one of their class."""
        chosen = list_thresholds(threshold, self.classes)
        thresholds = np.where(np.isnan(chosen), np.array(self.thresholds, np.float32), chosen)
        return [item for item in objects if np.float32(item.score) >= thresholds[item.label]]


def _to_selection(objects: list[FoundObject], size: Sequence[int]) -> Arrays:
    """Return the objects of an image of this size, as `select` gives them."""
    scores = np.array([item.score for item in objects], np.float32)
    labels = np.array([item.label for item in objects], np.int32)
    return {"objects": objects, "size": size, "scores": scores, "labels": labels}


def join_objects(
    objects: list[FoundObject], size: Sequence[int], original_size: Sequence[int]
) -> Arrays:
    """Number and measure the objects of an image, after resizing them to its original size.

    A better object keeps the pixels that it shares, and one that loses most of its own is dropped.
    """
    dtype = np.uint16 if len(objects) <= MAX_16_BIT_NUMBER else np.uint32
    numbers = np.zeros(original_size, dtype)
    rows: list[list[float]] = []
    for item in sorted(_resize_objects(objects, size, original_size), key=lambda item: -item.score):
        mask = item.mask & (numbers[item.window] == 0)
        if 2 * mask.sum() > item.mask.sum():
            (ys, xs), mask, score, label = crop_object(item._replace(mask=mask))
            numbers[ys, xs][mask] = len(rows) + 1
            x = np.average(np.arange(xs.start, xs.stop), weights=mask.sum(axis=0)) + 0.5
            y = np.average(np.arange(ys.start, ys.stop), weights=mask.sum(axis=1)) + 0.5
            rows.append([xs.start, ys.start, xs.stop, ys.stop, score, label, mask.sum(), x, y])

    table = np.reshape(rows, (-1, 9))
    return {
        "boxes": table[:, :4].astype(np.float32),
        "scores": table[:, 4].astype(np.float32),
        "labels": table[:, 5].astype(np.int32),
        "areas": table[:, 6].astype(np.int64),
        "centres": table[:, 7:].astype(np.float32),
        "instances": numbers[..., None],
    }


def _resize_objects(
    objects: list[FoundObject], size: Sequence[int], new_size: Sequence[int]
) -> list[FoundObject]:
    """Return the objects in an image of another size. Interpolation keeps their outlines smooth."""
    if tuple(size) == tuple(new_size):
        return objects

    resized = []
    for item in objects:
        # The mask gets a border of background, except at the edges of the image.
        spans = [
            (max(span.start - 2, 0), min(span.stop + 2, length), length, new_length)
            for span, length, new_length in zip(item.window, size, new_size, strict=True)
        ]
        (top, bottom, _, _), (left, right, _, _) = spans
        canvas = np.zeros((bottom - top, right - left), np.float32)
        canvas[shift_window(item.window, -top, -left)] = item.mask

        rows, columns = (
            slice(math.ceil(start * new / old), stop * new // old)
            for start, stop, old, new in spans
        )
        if rows.start >= rows.stop or columns.start >= columns.stop:
            continue
        y0, y1 = (edge * size[0] / new_size[0] - top for edge in (rows.start, rows.stop))
        x0, x1 = (edge * size[1] / new_size[1] - left for edge in (columns.start, columns.stop))
        shape = columns.stop - columns.start, rows.stop - rows.start
        picture = Image.fromarray(canvas).resize(shape, Image.Resampling.BILINEAR, (x0, y0, x1, y1))
        mask = np.asarray(picture) >= 0.5
        if mask.any():
            resized.append(crop_object(item._replace(window=(rows, columns), mask=mask)))
    return resized
