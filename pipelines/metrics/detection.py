"""COCO's average precision, and the matching of detections to ground-truth boxes.

Two arrays describe an image. In both, a row with the label -1 is padding.

- `detections` is [count, 6], as x0 y0 x1 y1 score label, with the highest score first.
- `truths` is [count, 6], as x0 y0 x1 y1 is_crowd label.

The scores of a split hold both arrays, with a leading axis for the images.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from pipelines.core.fields.boxes import NO_BOX, compute_area, compute_intersection, compute_iou
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.resampling import Resampling

# The columns of `detections` and `truths`.
BOX = slice(0, 4)
SCORE = 4  # in `detections`
IS_CROWD = 4  # in `truths`
LABEL = 5

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AT_IOU_50 = 0  # the index of 0.5 in IOU_THRESHOLDS
RECALL_POINTS = np.linspace(0, 1, 101)

# A detection's match is the index of a ground-truth box, or one of these.
UNMATCHED = -1
IGNORED = -2

# The values of the score `outcomes`. A detection with the outcome -1 is ignored.
TRUE_POSITIVE = 1
FALSE_POSITIVE = 0


def match_boxes(detections: np.ndarray, truths: np.ndarray, by_class: bool = True) -> np.ndarray:
    """Match one image's detections to its ground-truth boxes greedily, as COCO does.

    The result is [detections, IOU_THRESHOLDS]. Each entry is the index of a box among those that
    are not padding, or UNMATCHED, or IGNORED for padding and for a detection inside a crowd.
    With `by_class=False`, a detection may match a box of another class.
    """
    predictions = detections.astype(float)[:, None]
    targets = truths[truths[:, LABEL] >= 0].astype(float)
    is_crowd = targets[:, IS_CROWD] > 0
    is_same_class = predictions[..., LABEL] == targets[:, LABEL]
    may_match = is_same_class | (not by_class)

    # The overlap with a crowd is the fraction of the detection that is inside the crowd.
    fraction_inside = compute_intersection(predictions, targets) / compute_area(predictions).clip(
        1e-12
    )
    overlaps = np.where(
        is_crowd, fraction_inside * is_same_class, compute_iou(predictions, targets) * may_match
    )

    close_rows = np.flatnonzero((overlaps >= IOU_THRESHOLDS[AT_IOU_50]).any(axis=1)).tolist()
    matches = match_greedily(((row, overlaps[row]) for row in close_rows), len(overlaps), is_crowd)
    matches[detections[:, LABEL] < 0] = IGNORED
    return matches


def match_greedily(
    overlap_rows: Iterable[tuple[int, np.ndarray]], count: int, is_crowd: np.ndarray
) -> np.ndarray:
    """Return the matches of `count` detections, as `match_boxes` does, from their overlaps.

    `overlap_rows` has the index of each detection that may match, in order, and its overlap with
    each true object.
    """
    matches = np.full((count, len(IOU_THRESHOLDS)), UNMATCHED)
    is_available = np.tile(~is_crowd, (len(IOU_THRESHOLDS), 1))  # [thresholds, targets]
    for index, overlaps in overlap_rows:
        reaches_threshold = overlaps >= IOU_THRESHOLDS[:, None]
        candidates = overlaps * (reaches_threshold & is_available)
        has_match = candidates.any(axis=1)
        # The search runs backwards, so that the last box wins a tie.
        best_target = len(is_crowd) - 1 - candidates[:, ::-1].argmax(axis=1)
        is_in_crowd = (reaches_threshold & is_crowd).any(axis=1)

        matches[index] = np.where(has_match, best_target, np.where(is_in_crowd, IGNORED, UNMATCHED))
        is_available[has_match, best_target[has_match]] = False
    return matches


def add_match_outcomes(scores: Scores) -> Scores:
    """Return the scores with `outcomes` added, which is [images, detections, IOU_THRESHOLDS]."""
    image_matches = map(match_boxes, scores["detections"], scores["truths"])
    return scores | {"outcomes": np.array(list(map(to_outcomes, image_matches)))}


def to_outcomes(matches: np.ndarray) -> np.ndarray:
    """Convert a match to TRUE_POSITIVE, UNMATCHED to FALSE_POSITIVE, and IGNORED to -1."""
    return (matches.clip(IGNORED, 0) + 1).astype(np.int8)


def is_single_object(truths: np.ndarray) -> np.ndarray:
    """Return which ground-truth rows are neither padding nor a crowd."""
    return (truths[..., LABEL] >= 0) & (truths[..., IS_CROWD] == 0)


def compute_precision_curves(scores: Scores, max_detections: float) -> dict[int, np.ndarray]:
    """Return the interpolated precision of each class that occurs, by class index.

    Each value is [IOU_THRESHOLDS, RECALL_POINTS].
    """
    return {
        label: _interpolate_precision(ranked.outcomes, len(ranked.true_images))
        for label, ranked in _rank_by_class(scores, max_detections)
    }


class RankedDetections(NamedTuple):
    """One class's detections in all images, with the highest score first, and its true boxes."""

    outcomes: np.ndarray  # [detections, IOU_THRESHOLDS]
    images: np.ndarray  # [detections], the position of each detection's image
    true_images: np.ndarray  # [true boxes], likewise


def _rank_by_class(scores: Scores, max_detections: float) -> Iterator[tuple[int, RankedDetections]]:
    """Yield the index and the ranked detections of each class that has a true box."""
    detections = scores["detections"]
    truths = scores["truths"]
    is_object = is_single_object(truths)
    true_labels = truths[..., LABEL][is_object].astype(int)
    true_images, _ = np.nonzero(is_object)

    for label in np.unique(true_labels).tolist():
        is_of_class = detections[..., LABEL] == label
        is_counted = is_of_class & (is_of_class.cumsum(axis=1) <= max_detections)
        order = np.argsort(-detections[..., SCORE][is_counted], kind="stable")
        outcomes = scores["outcomes"][is_counted][order]
        images = np.nonzero(is_counted)[0][order]
        yield label, RankedDetections(outcomes, images, true_images[true_labels == label])


def _resample_average_precision(ranked: RankedDetections, resampling: Resampling) -> np.ndarray:
    """Return one class's AP as [replicates, IOU_THRESHOLDS], or NaN where no true box was drawn.

    A detection counts as often as its image was drawn, so nothing is sorted or matched again.
    """
    # What follows the last true positive changes no precision that counts.
    end = np.flatnonzero((ranked.outcomes == TRUE_POSITIVE).any(axis=1)).max(initial=-1) + 1
    images, outcomes = ranked.images[:end], ranked.outcomes[:end]

    results = np.zeros((len(resampling.counts), len(IOU_THRESHOLDS)))
    for chunk in resampling.split_replicates(max(end, len(ranked.true_images))):
        true_counts = resampling.count_draws_so_far(ranked.true_images, chunk)[:, -1:]
        all_totals = resampling.count_draws_so_far(images, chunk)
        for column, column_outcomes in enumerate(outcomes.T):
            hits = np.flatnonzero(column_outcomes == TRUE_POSITIVE)
            ignored = np.flatnonzero(column_outcomes < FALSE_POSITIVE)
            true_positives = resampling.count_draws_so_far(images[hits], chunk)[:, 1:]
            ignored_totals = resampling.count_draws_so_far(images[ignored], chunk)
            predicted = all_totals[:, hits + 1] - ignored_totals[:, np.searchsorted(ignored, hits)]

            precision = true_positives / predicted.clip(1)
            envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            reached = np.searchsorted(RECALL_POINTS, true_positives / true_counts.clip(1), "right")
            results[chunk, column] = (envelope * np.diff(reached, prepend=0)).sum(axis=1)
        results[chunk][true_counts[:, 0] == 0] = np.nan
    return results / len(RECALL_POINTS)


def _interpolate_precision(outcomes: np.ndarray, true_count: int) -> np.ndarray:
    """Return one class's best precision at or above each recall.

    `outcomes` is [detections, IOU_THRESHOLDS], with the highest score first. The result is
    [IOU_THRESHOLDS, RECALL_POINTS].
    """
    true_positives = (outcomes == TRUE_POSITIVE).cumsum(0).T
    false_positives = (outcomes == FALSE_POSITIVE).cumsum(0).T
    precision = true_positives / (true_positives + false_positives).clip(1)
    # A recall that is never reached reads this last column of zeros.
    precision = np.pad(precision, [(0, 0), (0, 1)])

    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    positions = [np.searchsorted(counts / true_count, RECALL_POINTS) for counts in true_positives]
    return np.take_along_axis(envelope, np.array(positions), axis=1)


@dataclass(frozen=True)
class BoxAveragePrecision(Metric):
    """Compute COCO's `map` over IoUs from 0.5 to 0.95, and `map50`.

    If `classes` gives the class names, each class that occurs also gets `class_ap/NAME`.
    """

    name = "map"
    direction = "maximize"
    scale = "fraction"
    max_detections: ClassVar[float] = 100  # of one class in one image, as in COCO

    classes: Sequence[str] = ()

    def measure(self, scores: Scores) -> list[Scores]:
        """Keep a batch's detections, true boxes and match outcomes until `compute`."""
        return [{name: scores[name] for name in ("detections", "truths", "outcomes")}]

    def compute(self, state: list[Scores]) -> dict[str, float]:
        """Return COCO's `map` and `map50`, and the average precision of each named class."""
        scores = {name: np.concatenate([batch[name] for batch in state]) for name in state[0]}
        precision_by_class = compute_precision_curves(scores, self.max_detections)
        if not precision_by_class:
            return {self.name: 0.0, f"{self.name}50": 0.0}

        mean_precision = np.mean(list(precision_by_class.values()), axis=0)
        values = {
            self.name: float(mean_precision.mean()),
            f"{self.name}50": float(mean_precision[AT_IOU_50].mean()),
        }
        if self.classes:
            for label, precision in precision_by_class.items():
                values[f"class_ap/{self.classes[label]}"] = float(precision.mean())
        return values

    def find_class_members(self, scores: Scores) -> dict[str, np.ndarray]:
        """Return which images have a true box of each class."""
        labels = np.where(is_single_object(scores["truths"]), scores["truths"][..., LABEL], -1)
        return {name: (labels == index).any(axis=1) for index, name in enumerate(self.classes)}

    def resample(self, scores: Scores, resampling: Resampling) -> dict[str, np.ndarray]:
        """Return `map`, `map50` and each named class's average precision, in each replicate."""
        by_class = {
            label: _resample_average_precision(ranked, resampling)
            for label, ranked in _rank_by_class(scores, self.max_detections)
        }
        if not by_class:
            return {}

        means = np.nanmean(list(by_class.values()), axis=0)
        replicates = {self.name: means.mean(axis=1), f"{self.name}50": means[:, AT_IOU_50]}
        if self.classes:
            for label, values in by_class.items():
                replicates[f"class_ap/{self.classes[label]}"] = values.mean(axis=1)
        return replicates


class MaskAveragePrecision(BoxAveragePrecision):
    """Compute `mask_map` and `mask_map50`, for outcomes that were matched by the IoU of masks."""

    name = "mask_map"
    max_detections = np.inf


class Pairing(NamedTuple):
    """A ground-truth box and its detection. If either is missing, its label is -1."""

    true_label: int
    predicted_label: int
    box: np.ndarray  # the detection's box if there is one, or else the ground-truth box
    score: float  # For a missed box, this is the best score of the detections that overlap it.
    is_near: bool = False  # whether the detection overlaps a ground-truth box of its own class
    mistake: str = ""  # a kind of mistake that the two labels do not tell, such as "merged"


def pair_boxes(
    detections: np.ndarray, truths: np.ndarray, thresholds: np.ndarray
) -> Iterator[Pairing]:
    """Yield one image's detections, each with its ground-truth box, and then the missed boxes.

    A detection counts if it reaches its class's entry of `thresholds`. A match needs an IoU of 0.5.
    A detection that matches no box of its own class may match a box of another class.
    """
    labels = detections[:, LABEL].astype(int)
    predictions = detections[(detections[:, SCORE] >= thresholds[labels]) & (labels >= 0)]
    targets = truths[truths[:, LABEL] >= 0]
    matches = match_boxes(predictions, targets)[:, AT_IOU_50]

    # What is left on both sides is matched again, this time across classes.
    is_unmatched = matches == UNMATCHED
    free_targets = np.setdiff1d(np.flatnonzero(targets[:, IS_CROWD] == 0), matches)
    second_matches = match_boxes(predictions[is_unmatched], targets[free_targets], by_class=False)
    # UNMATCHED is -1, so as an index it reads the entry that is appended here.
    matches[is_unmatched] = np.append(free_targets, UNMATCHED)[second_matches[:, AT_IOU_50]]

    is_counted = matches != IGNORED
    for prediction, match in zip(predictions[is_counted], matches[is_counted], strict=True):
        is_same_class = targets[:, LABEL] == prediction[LABEL]
        is_near = bool((compute_iou(prediction, targets)[is_same_class] > 0.1).any())
        true_label = int(targets[match, LABEL]) if match >= 0 else NO_BOX
        yield Pairing(
            true_label, int(prediction[LABEL]), prediction[BOX], prediction[SCORE], is_near
        )

    for missed in targets[np.setdiff1d(free_targets, matches)]:
        best_score = detections[compute_iou(missed, detections) > 0.3, SCORE].max(initial=0)
        yield Pairing(int(missed[LABEL]), NO_BOX, missed[BOX], best_score)
