"""Grouping an image's pixels into objects, by the box that each pixel votes for."""

from typing import NamedTuple

import numpy as np

from pipelines.standalone.common import Arrays
from pipelines.standalone.tiles import Window

SAME_OBJECT_IOU = 0.5  # A pixel supports an object if its vote has this IoU with the object's box.
MIN_JOINING_IOU = 0.1  # With this much, it still joins the object that it agrees with best.
MIN_SUPPORT_IOU = 0.3  # between an object's box, and the box around the pixels that support it
SEARCH_MARGIN = 0.2  # An object's pixels may lie this fraction of its size outside its box.


class FoundObject(NamedTuple):
    """One object's mask, which covers only a window of the image."""

    window: Window
    mask: np.ndarray
    score: float
    label: int


def group_pixels(maps: Arrays) -> list[FoundObject]:
    """Return the objects in a network's [height, width, channels] maps. No two share a pixel.

    The pixels with the best votes start the objects. Every other pixel of the foreground joins the
    object whose box and class agree best with its own vote.
    """
    foreground, probabilities = maps["foreground"][..., 0], maps["class_probabilities"]
    is_foreground = foreground >= 0.5
    quality = maps["quality"][..., 0] * foreground * is_foreground
    ys, xs = np.indices(foreground.shape, np.float32) + 0.5
    left, top, right, bottom = np.moveaxis(maps["sides"], 2, 0)
    votes = np.stack([xs - left, ys - top, xs + right, ys + bottom])
    best_probabilities = probabilities.max(axis=2)

    def measure_agreement(box: np.ndarray, label: int, window: Window) -> np.ndarray:
        """Return how well each pixel of a window agrees with a box and a class, from 0 to 1."""
        class_agreement = np.sqrt(probabilities[window][..., label] / best_probabilities[window])
        ious = _compute_ious(votes[:, window[0], window[1]], box)
        return np.asarray(ious * class_agreement * is_foreground[window])

    numbers = np.zeros(foreground.shape, np.int32)
    agreements = np.full(foreground.shape, MIN_JOINING_IOU, np.float32)
    has_supported = np.zeros(foreground.shape, bool)
    started = []
    for y, x in _list_peaks(quality):
        if has_supported[y, x]:
            continue
        box, label = votes[:, y, x], int(probabilities[y, x].argmax())
        window = _to_window(box, foreground.shape)
        agreement = measure_agreement(box, label, window)
        supports = (agreement >= SAME_OBJECT_IOU) & ~has_supported[window]
        has_supported[window] |= supports
        # Where two objects touch, a few pixels vote for a box between them, and do not fill it.
        if not supports.any() or _compute_ious(_bound(supports, window), box) < MIN_SUPPORT_IOU:
            continue

        weights = quality[window][supports] ** 2
        box = np.average(
            votes[:, window[0], window[1]][:, supports], axis=1, weights=weights + 1e-9
        )
        agreement = measure_agreement(box, label, window)
        has_supported[window] |= agreement >= SAME_OBJECT_IOU
        wins = agreement > agreements[window]
        started.append((window, box))
        numbers[window][wins] = len(started)
        agreements[window][wins] = agreement[wins]

    objects = []
    for number, (window, box) in enumerate(started, 1):
        mask = numbers[window] == number
        if mask.any():
            class_means = probabilities[window][mask].mean(axis=0)
            fit = _compute_ious(_bound(mask, window), box)
            score = quality[window][mask].mean() * class_means.max() * np.sqrt(fit)
            objects.append(crop_object(FoundObject(window, mask, score, int(class_means.argmax()))))
    return objects


def crop_object(item: FoundObject) -> FoundObject:
    """Return an object that has some pixels, with the smallest window that holds them."""
    x0, y0, x1, y1 = _bound(item.mask, item.window).tolist()
    top, left = item.window[0].start, item.window[1].start
    mask = item.mask[y0 - top : y1 - top, x0 - left : x1 - left].copy()
    return item._replace(window=(slice(y0, y1), slice(x0, x1)), mask=mask)


def _list_peaks(values: np.ndarray) -> list[tuple[int, int]]:
    """Return the y and x of each positive value that no neighbour exceeds, highest first."""
    padded = np.pad(values, 1)
    maxima = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    maxima = np.maximum(np.maximum(maxima[:, :-2], maxima[:, 1:-1]), maxima[:, 2:])
    ys, xs = np.nonzero((values >= maxima) & (values > 0))
    order = np.argsort(-values[ys, xs], kind="stable")
    return list(zip(ys[order].tolist(), xs[order].tolist(), strict=True))


def _to_window(box: np.ndarray, shape: tuple[int, ...]) -> Window:
    """Return the window in which the pixels of an object with this x0 y0 x1 y1 box are sought."""
    margins = SEARCH_MARGIN * (box[2:] - box[:2]) + 2
    x0, y0 = np.maximum(box[:2] - margins, 0).astype(int).tolist()
    x1, y1 = np.minimum(box[2:] + margins + 1, shape[::-1]).astype(int).tolist()
    return slice(y0, y1), slice(x0, x1)


def _bound(mask: np.ndarray, window: Window) -> np.ndarray:
    """Return the x0 y0 x1 y1 around the pixels of a window's mask, in the image's pixels."""
    ys = np.flatnonzero(mask.any(axis=1)) + window[0].start
    xs = np.flatnonzero(mask.any(axis=0)) + window[1].start
    return np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1])


def _compute_ious(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the IoU of one box with others, which are [4, ...]. Each is x0 y0 x1 y1."""
    x0, y0, x1, y1 = map(float, box)
    widths = np.maximum(np.minimum(boxes[2], x1) - np.maximum(boxes[0], x0), 0)
    intersections = widths * np.maximum(np.minimum(boxes[3], y1) - np.maximum(boxes[1], y0), 0)
    areas = (boxes[2] - boxes[0]) * (boxes[3] - boxes[1]) + (x1 - x0) * (y1 - y0)
    return np.asarray(intersections / (areas - intersections + 1e-9))
