"""Matching one image's predicted masks to its true ones, and naming the mistakes among them.

Beside the `detections`, `truths` and `outcomes` of `metrics.detection`, an image has three scores
in which -1 means none:

- `matches` has the true object that each detection matches at an IoU of 0.5.
- `hosts` has the true object in which most of each detection lies.
- `covers` has the detection that covers most of each true object.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from pipelines.core import Batch
from pipelines.core.fields.boxes import NO_BOX
from pipelines.metrics import detection
from pipelines.metrics.detection import AT_IOU_50, BOX, LABEL, SCORE, Pairing
from pipelines.standalone.tiles import Window
from pipelines.tasks.objects.review import MERGED, SPLIT

Patch = tuple[Window, np.ndarray]  # a window, and which of its pixels are an object's


def score_masks(predicted: Batch, truths: np.ndarray, patches: Iterable[Patch]) -> Batch:
    """Return one image's scores, padded to sizes that depend only on the rows of `truths`.

    `predicted` is an `InstanceSegmenter`'s result. `truths` is [count, 6], and `patches` has the
    mask of each of its rows that is not padding.
    """
    capacity = 2 * len(truths) + 100  # Beyond so many detections, none changes the precision.
    count = min(len(predicted["scores"]), capacity)
    height, width, _ = predicted["instances"].shape
    detections = np.zeros((capacity, 6), np.float32)
    detections[:, LABEL] = NO_BOX
    boxes = predicted["boxes"] / (width, height, width, height)
    detections[:count] = np.column_stack([boxes, predicted["scores"], predicted["labels"]])[:count]

    pairs, true_areas = _intersect(predicted["instances"][..., 0], patches, len(truths))
    rows, columns, shared = pairs[:, pairs[0] < count]
    areas = predicted["areas"][rows]
    ious = shared / (areas + true_areas[columns] - shared)
    is_crowd = truths[:, detection.IS_CROWD] > 0
    # The overlap with a crowd is the fraction of the detection that is inside the crowd.
    overlaps = np.where(is_crowd[columns], shared / areas, ious)
    is_close = (overlaps >= 0.5) & (detections[rows, LABEL] == truths[columns, LABEL])

    def iterate_overlap_rows() -> Iterator[tuple[int, np.ndarray]]:
        """Yield each detection that may match, and its overlap with every true object."""
        for row in np.unique(rows[is_close]):
            is_own = is_close & (rows == row)
            yield row, np.bincount(columns[is_own], overlaps[is_own], len(truths))

    matches = detection.match_greedily(iterate_overlap_rows(), capacity, is_crowd)
    matches[count:] = detection.IGNORED

    hosts, covers = np.full(capacity, -1, np.int32), np.full(len(truths), -1, np.int32)
    for pair in np.argsort(ious):  # Where true objects overlap, the highest IoU is written last.
        if not is_crowd[columns[pair]]:
            if 2 * shared[pair] > areas[pair]:
                hosts[rows[pair]] = columns[pair]
            if 2 * shared[pair] > true_areas[columns[pair]]:
                covers[columns[pair]] = rows[pair]
    return {
        "detections": detections,
        "truths": truths,
        "outcomes": detection.to_outcomes(matches),
        "matches": matches[:, AT_IOU_50].astype(np.int32),
        "hosts": hosts,
        "covers": covers,
    }


def _intersect(
    numbers: np.ndarray, patches: Iterable[Patch], true_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of objects that overlap, and the area of each true object.

    The pairs are [3, count]: a detection's index, a true object's index, and their shared pixels.
    """
    pairs = [np.zeros((3, 0), int)]
    true_areas = np.zeros(true_count, int)
    for index, (window, is_inside) in enumerate(patches):
        covering = numbers[window][is_inside].astype(int)
        true_areas[index] = len(covering)
        distinct, shared = np.unique(covering[covering > 0], return_counts=True)
        pairs.append(np.stack([distinct - 1, np.full(len(distinct), index), shared]))
    return np.hstack(pairs), true_areas


def pair_masks(scores: Batch, thresholds: np.ndarray) -> list[Pairing]:
    """Return a pairing for each of an image's true objects, and then for its false detections."""
    detections, truths, matches, hosts, covers = (
        scores[name] for name in ("detections", "truths", "matches", "hosts", "covers")
    )
    labels, true_labels = detections[:, LABEL].astype(int), truths[:, LABEL].astype(int)
    passes = (detections[:, SCORE] >= thresholds[labels]) & (matches != detection.IGNORED)
    passing_rows = np.flatnonzero(passes).tolist()
    objects = np.flatnonzero(detection.is_single_object(truths)).tolist()

    match_by_object = {matches[row]: row for row in passing_rows if matches[row] >= 0}
    parts_by_object = defaultdict(list)
    for row in passing_rows:
        host = hosts[row]
        if host >= 0 and labels[row] == true_labels[host] and matches[row] in (host, -1):
            parts_by_object[host].append(row)
    objects_by_cover = defaultdict(list)
    for index in objects:
        if covers[index] >= 0 and labels[covers[index]] == true_labels[index]:
            objects_by_cover[covers[index]].append(index)

    pairings = []
    explained_rows = set(match_by_object.values())
    for index in objects:
        label, parts, cover = true_labels[index], parts_by_object[index], covers[index]
        is_covered = cover >= 0 and passes[cover]
        mistake = ""
        if len(parts) > 1:
            rows, mistake = parts, SPLIT
        elif index in match_by_object:
            rows = [match_by_object[index]]
        elif is_covered and len(objects_by_cover[cover]) > 1:
            rows, mistake = [cover], MERGED
        elif is_covered and hosts[cover] == index and labels[cover] != label and matches[cover] < 0:
            rows = [cover]
        else:
            best_score = detections[cover, SCORE] if cover >= 0 and not is_covered else 0
            pairings.append(Pairing(label, NO_BOX, truths[index, BOX], best_score))
            continue

        explained_rows.update(rows)
        box = truths[index, BOX] if mistake == SPLIT else detections[rows[0], BOX]
        score = detections[rows[-1], SCORE]
        pairings.append(Pairing(label, labels[rows[0]], box, score, mistake=mistake))

    for row in passing_rows:
        if row not in explained_rows:
            is_near = hosts[row] >= 0 and true_labels[hosts[row]] == labels[row]
            box, score = detections[row, BOX], detections[row, SCORE]
            pairings.append(Pairing(NO_BOX, labels[row], box, score, is_near))
    return pairings
