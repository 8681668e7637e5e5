"""COCO's average precision, and a detector's mistakes.

`detections` has rows of a box, a score and a label, best first. `truths` has rows of a box, whether
it is a crowd, and a label. In both, a label of -1 is padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipelines.core.fields.boxes import NO_BOX, area, iou, shared_area
from pipelines.metrics.base import Metric, Scores

OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MOST_COUNTED = 100  # of one class in one image
RIGHT, FALSE = 1, 0  # an outcome of -1 is ignored


def outcomes(detections: np.ndarray, truths: np.ndarray, by_class: bool = True) -> np.ndarray:
    """Of one image: each detection's true box at each of OVERLAPS; -1 is none, -2 ignored."""
    found, true = detections.astype(float)[:, None], truths[truths[:, 5] >= 0].astype(float)
    is_crowd, matches = true[:, 4] > 0, np.full((len(found), len(OVERLAPS)), -1)
    within = shared_area(found, true) / area(found).clip(1e-12)
    is_alike = found[..., 5] == true[:, 5]
    overlap = np.where(is_crowd, within * is_alike, iou(found, true) * (is_alike | (not by_class)))
    is_free = np.tile(~is_crowd, (len(OVERLAPS), 1))
    for at in np.flatnonzero((overlap >= OVERLAPS[0]).any(axis=1)):
        is_enough = overlap[at] >= OVERLAPS[:, None]
        offers = overlap[at] * (is_enough & is_free)
        best, has = len(true) - 1 - offers[:, ::-1].argmax(axis=1), offers.any(axis=1)
        matches[at] = np.where(has, best, -1 - (is_enough & is_crowd).any(axis=1))
        is_free[has, best[has]] = False
    matches[detections[:, 5] < 0] = -2
    return matches


def judged(scores: Scores) -> Scores:
    """With `outcomes`, and what a threshold is tuned on, as floats that several runs average."""
    each = map(outcomes, scores["detections"], scores["truths"])
    found = np.array([own.clip(-2, 0) + 1 for own in each], np.int8)
    is_true = (scores["truths"][..., 5] >= 0) & (scores["truths"][..., 4] == 0)
    counts = {
        "right": found[..., 0] == RIGHT,
        "false": found[..., 0] == FALSE,
        "true": is_true.sum(1),
    }
    return scores | {"outcomes": found} | {k: v.astype(np.float32) for k, v in counts.items()}


def best_threshold(scores: Scores) -> float:
    """For F1 at an IoU of 0.5. It lies midway between two scores."""
    order = np.argsort(-(values := scores["detections"][..., 4].ravel()), kind="stable")
    right, false = (scores[name].ravel()[order].cumsum() for name in ("right", "false"))
    last = int(np.argmax(right / (right + false + scores["true"].sum()).clip(1)))
    return float(values[order[last : last + 2]].mean()) if right[-1] else 0.5


def curves(scores: Scores) -> dict[int, np.ndarray]:
    """For each class that occurs, the precision at each of OVERLAPS and RECALLS."""
    found, truths, labels = {}, scores["truths"], scores["detections"][..., 5]
    true = truths[..., 5][(truths[..., 5] >= 0) & (truths[..., 4] == 0)].astype(int)
    for label, count in zip(*np.unique(true, return_counts=True), strict=True):
        chosen = (labels == label) & ((labels == label).cumsum(axis=1) <= MOST_COUNTED)
        order = np.argsort(-scores["detections"][..., 4][chosen], kind="stable")
        right, false = (
            (scores["outcomes"][chosen][order] == k).cumsum(0).T for k in (RIGHT, FALSE)
        )
        precision = np.pad(right / (right + false).clip(1), [(0, 0), (0, 1)])
        best_after = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        places = [np.searchsorted(own / count, RECALLS) for own in right]
        found[int(label)] = np.take_along_axis(best_after, np.array(places), axis=1)
    return found


@dataclass(frozen=True)
class BoxAveragePrecision(Metric):
    """`map` over IoUs from 0.5 to 0.95, `map50`, and that of each of the classes that are given."""

    name, direction = "map", "maximize"

    classes: Sequence[str] = ()

    def measure(self, scores: Scores) -> list[Scores]:
        return [{name: scores[name] for name in ("detections", "truths", "outcomes")}]

    def compute(self, state: list[Scores]) -> dict[str, float]:
        found = curves({name: np.concatenate([part[name] for part in state]) for name in state[0]})
        mean = np.mean(list(found.values()) or np.zeros((1, 1, 1)), axis=0)
        each = {
            f"class_ap/{self.classes[k]}": float(v.mean()) for k, v in found.items() if self.classes
        }
        return {"map": float(mean.mean()), "map50": float(mean[0].mean())} | each


class Pairing(NamedTuple):
    """A true box and its answer. The label of one that is lacking is -1."""

    true: int
    found: int
    box: np.ndarray  # the answer's, if there is one
    score: float  # of a missed box, that of the best answer under the threshold
    is_near: bool = False  # a false box that overlaps a true one of its class


def pairings(detections: np.ndarray, truths: np.ndarray, threshold: float) -> Iterator[Pairing]:
    """Of one image, at an IoU of 0.5. A box that finds none of its own class may find another's."""
    found, true = (
        detections[(detections[:, 4] >= threshold) & (detections[:, 5] >= 0)],
        truths[truths[:, 5] >= 0],
    )
    matches = outcomes(found, true)[:, 0]
    left = np.setdiff1d(np.flatnonzero(true[:, 4] == 0), matches)
    others = outcomes(found[matches == -1], true[left], by_class=False)[:, 0]
    matches[matches == -1] = np.append(left, -1)[others]
    for own, at in zip(found[matches > -2], matches[matches > -2], strict=True):
        is_near = bool((iou(own, true)[true[:, 5] == own[5]] > 0.1).any())
        yield Pairing(
            int(true[at, 5]) if at >= 0 else NO_BOX, int(own[5]), own[:4], own[4], is_near
        )
    for own in true[np.setdiff1d(left, matches)]:
        score = detections[iou(own, detections) > 0.3, 4].max(initial=0)
        yield Pairing(int(own[5]), NO_BOX, own[:4], score)
