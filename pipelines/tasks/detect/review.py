"""A detector's validation, for the eye: its pictures, charts, table and mistakes."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from pipelines.core import Batch, Schema
from pipelines.metrics.base import Scores
from pipelines.metrics.detection import RECALLS, Pairing, curves, pairings
from pipelines.pictures import charts
from pipelines.pictures.boxes import Drawn, colour_of, legend_of, true_boxes, with_boxes
from pipelines.pictures.examples import to_picture
from pipelines.pictures.grid import BAD, GOOD, Tile, side_by_side, with_legend
from pipelines.tasks.base import Table, example_key
from pipelines.tasks.mistakes import Mistakes

BACKGROUND = "background"
KINDS = ("right", "missed", "false", "mislabelled")


def mistakes(scores: Scores, names: Sequence[str], threshold: float) -> Mistakes:
    """A sure answer that the labels deny is likely their fault, as is a box with no answer."""
    every, named = _pairings(scores, threshold), [*names, BACKGROUND]
    usual = np.median([k.score for own in every for k in own if _kind(k) == "right"] or [1])

    def doubt(each: Pairing) -> float:
        if _kind(each) == "missed":
            return float(usual * max(0.01, 1 - each.score / max(threshold, 1e-6)))
        return each.score / (2 if each.is_near and _kind(each) == "false" else 1)

    wrong = [[each for each in own if _kind(each) != "right"] for own in every]
    worst = np.array([max(map(doubt, own), default=0) for own in wrong], np.float32)
    truth = [_counted(named[each.true] for each in own if each.true >= 0) for own in every]
    answer = [
        _counted(f"{_kind(k)} {named[k.true if k.found < 0 else k.found]}" for k in own)
        for own in wrong
    ]
    confused = [[(named[each.true], named[each.found]) for each in own] for own in wrong]
    return Mistakes("how sure it is of its worst mistake", worst, truth, answer, confused)


def table(scores: Scores, names: Sequence[str], threshold: float) -> Table:
    key, counts = (
        example_key(scores),
        (Counter(map(_kind, own)) for own in _pairings(scores, threshold)),
    )
    rows = (
        [name, *(own[kind] for kind in KINDS)]
        for name, own in zip(scores[key], counts, strict=True)
    )
    return [[key, *KINDS], *rows]


def charts_of(scores: Scores, names: Sequence[str], threshold: float) -> dict[str, Image.Image]:
    if not (found := {names[at]: each for at, each in curves(scores).items()}):
        return {}
    pairs = [each[:2] for own in _pairings(scores, threshold) for each in own]
    true, answers = np.transpose(pairs) % (len(names) + 1)
    return {
        "class_ap": charts.bars({name: each.mean() for name, each in found.items()}, "AP"),
        "precision_recall": charts.precision_by_recall(
            RECALLS, {k: v[0] for k, v in found.items()}
        ),
        "confusion_matrix": charts.confusion_matrix(true, answers, [*names, BACKGROUND]),
    }


def picture(
    example: Batch, schema: Schema, found: np.ndarray, true: np.ndarray, threshold: float
) -> Tile:
    image, names = to_picture(example["image"], schema), schema.output_names
    left, right, own = true_boxes(example, image.size), [], list(pairings(found, true, threshold))
    for each in own:
        box, kind = each.box * (image.size * 2), _kind(each)
        if kind == "missed":
            left.append(Drawn(box, colour_of(each.true), "missed"))
        else:
            texts = {
                "false": "false",
                "mislabelled": f"{names[each.found]}, not {names[each.true]}",
            }
            text = f"{texts[kind]} {each.score:.2f}" if kind in texts else ""
            right.append(Drawn(box, colour_of(each.found), text))
    panels = side_by_side([with_boxes(image, left), with_boxes(image, right)])
    legend = legend_of((label for each in own for label in each[:2]), names)
    name, kinds = (
        example.get("path", b"").decode().rpartition("/")[2],
        sorted(map(_kind, own), key=KINDS.index),
    )
    colour = GOOD if {*kinds} <= {"right"} else BAD
    return Tile(with_legend(panels, legend), f"{_counted(kinds) or 'no objects'}\n{name}", colour)


def _pairings(scores: Scores, threshold: float) -> list[list[Pairing]]:
    images = zip(scores["detections"], scores["truths"], strict=True)
    return [list(pairings(found, true, threshold)) for found, true in images]


def _kind(each: Pairing) -> str:
    if each.true == each.found:
        return "right"
    return "missed" if each.found < 0 else "false" if each.true < 0 else "mislabelled"


def _counted(words: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())
