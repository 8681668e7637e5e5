"""Grouping an image's pixels into objects, by the box that each pixel votes for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pipelines.standalone.common import Arrays
from pipelines.standalone.tiles import Window

SAME_OBJECT_IOU = 0.4  # A pixel supports an object if its vote has this IoU with the object's box.
MIN_JOINING_IOU = 0.1  # With this much, it still joins the object that it agrees with best.
STEP = 4  # Votes are compared across a border at this distance, in pixels.
MIN_GRADUAL_IOU = 0.6  # With less than this IoU between them, the border parts two objects.
MAX_DRIFT = 1.25 * STEP  # A box that only follows its pixel moves no faster than the pixel does.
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
        if not supports.any():
            continue

        weights = quality[window][supports] ** 2
        box = np.average(
            votes[:, window[0], window[1]][:, supports], axis=1, weights=weights + 1e-9
        )
        agreement = measure_agreement(box, label, window)
        has_supported[window] |= agreement >= SAME_OBJECT_IOU
        wins = agreement > agreements[window]
        started.append(window)
        numbers[window][wins] = len(started)
        agreements[window][wins] = agreement[wins]

    def select(members: Sequence[int]) -> tuple[Window, np.ndarray]:
        """Return the window and the mask of the fragments with these numbers."""
        window = unite_windows([started[number - 1] for number in members])
        return window, np.isin(numbers[window], members)

    def measure_fit(*members: int) -> float:
        """Return the sum of the IoUs of some fragments' votes with the box around their pixels."""
        window, mask = select(members)
        own_votes = votes[:, window[0], window[1]][:, mask]
        return float(_compute_ious(own_votes, _bound(mask, window)).sum())

    # Votes drift along an object that is too large to see whole. They also blend where two objects
    # touch, but each of those fits its own votes better than their union does.
    links = [
        (first, second)
        for first, second, drift in _list_gradual_borders(numbers, votes, probabilities.argmax(2))
        if drift < MAX_DRIFT
        or measure_fit(first, second) > measure_fit(first) + measure_fit(second)
    ]

    objects = []
    for members in list_components(range(1, len(started) + 1), links):
        window, mask = select(members)
        if mask.any():
            class_means = probabilities[window][mask].mean(axis=0)
            mean_fit = measure_fit(*members) / mask.sum()
            score = quality[window][mask].mean() * class_means.max() * np.sqrt(mean_fit)
            objects.append(crop_object(FoundObject(window, mask, score, int(class_means.argmax()))))
    return objects


def _list_gradual_borders(
    numbers: np.ndarray, votes: np.ndarray, labels: np.ndarray
) -> list[tuple[int, int, float]]:
    """Return each two fragments of one class across whose border the votes change only gradually.

    The third value is the drift: how far the fastest edge of a vote moves in `STEP` pixels.
    """
    keys, ious, drifts = [], [], []
    key_base = int(numbers.max()) + 1
    for near, far in (
        (np.s_[:-STEP, :], np.s_[STEP:, :]),
        (np.s_[:, :-STEP], np.s_[:, STEP:]),
    ):
        first, second = numbers[near], numbers[far]
        is_border = (first != second) & (first > 0) & (second > 0)
        first, second = np.sort([first[is_border], second[is_border]], axis=0).astype(np.int64)
        keys.append(first * key_base + second)
        near_votes, far_votes = (
            votes[:, rows, columns][:, is_border] for rows, columns in (near, far)
        )
        ious.append(_compute_ious(near_votes, far_votes) * (labels[near] == labels[far])[is_border])
        drifts.append(np.abs(near_votes - far_votes).max(axis=0))

    pairs, inverse, lengths = np.unique(
        np.concatenate(keys), return_inverse=True, return_counts=True
    )
    mean_ious = np.bincount(inverse, np.concatenate(ious)) / lengths
    mean_drifts = np.bincount(inverse, np.concatenate(drifts)) / lengths
    return [
        (*divmod(int(pair), key_base), drift)
        for pair, iou, drift in zip(pairs, mean_ious, mean_drifts, strict=True)
        if iou > MIN_GRADUAL_IOU
    ]


def list_components(nodes: Iterable[int], links: Iterable[Sequence[int]]) -> list[list[int]]:
    """Return the nodes in groups that the links connect."""
    groups = {node: [node] for node in nodes}
    for first, second in links:
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if smaller is not larger:
            larger += smaller
            groups |= dict.fromkeys(smaller, larger)
    return [group for node, group in groups.items() if node == group[0]]


def unite_windows(windows: Sequence[Window]) -> Window:
    """Return the smallest window that holds all of these."""
    rows, columns = (
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*windows, strict=True)
    )
    return rows, columns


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
    """Return the IoUs of [4, ...] boxes with one box, or with one each. A box is x0 y0 x1 y1."""
    x0, y0, x1, y1 = box.astype(np.float32, copy=False)
    widths = np.maximum(np.minimum(boxes[2], x1) - np.maximum(boxes[0], x0), 0)
    intersections = widths * np.maximum(np.minimum(boxes[3], y1) - np.maximum(boxes[1], y0), 0)
    areas = (boxes[2] - boxes[0]) * (boxes[3] - boxes[1]) + (x1 - x0) * (y1 - y0)
    return np.asarray(intersections / (areas - intersections + 1e-9))
