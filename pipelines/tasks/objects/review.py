"""Presenting the objects that a model found: captions, charts, a table and ranked mistakes.

Everything here works on pairings, each of which matches a true box with a detection at an IoU of
0.5. Either may be absent, and its label is then -1. `thresholds` has each class's lowest score.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from pipelines.core import Batch
from pipelines.metrics.base import Scores
from pipelines.metrics.detection import RECALL_POINTS, Pairing
from pipelines.pictures import charts
from pipelines.pictures.boxes import (
    BoxToDraw,
    build_box_legend,
    draw_boxes,
    get_class_colour,
)
from pipelines.pictures.examples import get_file_name
from pipelines.pictures.grid import (
    CORRECT_COLOUR,
    WRONG_COLOUR,
    Tile,
    add_legend,
    join_side_by_side,
)
from pipelines.tasks.base import TableRows, get_id_column
from pipelines.tasks.mistakes import ConfusedPair, Mistakes

BACKGROUND = "background"  # This name comes after the classes' names, so the label -1 selects it.

# The outcomes of a pairing. These words are also columns of predictions.csv.
CORRECT = "right"
MISSED = "missed"  # a true box with no detection
FALSE_POSITIVE = "false"  # a detection with no true box
MISLABELLED = "mislabelled"  # a detection on a true box of another class
MERGED = "merged"  # a true object that shares one predicted mask with another
SPLIT = "split"  # a true object that has several predicted masks
BOX_OUTCOMES = (CORRECT, MISSED, FALSE_POSITIVE, MISLABELLED)
OUTCOMES = (*BOX_OUTCOMES, MERGED, SPLIT)

PairingsPerImage = list[list[Pairing]]


def rank_detection_mistakes(
    pairings_per_image: PairingsPerImage, class_names: Sequence[str], thresholds: np.ndarray
) -> Mistakes:
    """Rank the images by the model's confidence in its worst mistake on each.

    A confident detection that the labels contradict is probably an error in the labels. So is a
    true box for which the model has no detection at all.
    """
    names = [*class_names, BACKGROUND]
    typical_score = _compute_median_correct_score(pairings_per_image)

    worst_confidences = []
    targets = []
    predictions = []
    confused_pairs: list[list[ConfusedPair]] = []
    kinds = []
    for image_pairings in pairings_per_image:
        errors = [pairing for pairing in image_pairings if _classify_pairing(pairing) != CORRECT]
        confidences = [_compute_confidence(error, typical_score, thresholds) for error in errors]
        worst_confidences.append(max(confidences, default=0))
        kinds.append(sorted(set(map(_classify_pairing, errors))))

        true_classes = [
            names[pairing.true_label] for pairing in image_pairings if pairing.true_label >= 0
        ]
        targets.append(_format_counts(true_classes))
        predictions.append(_format_counts(_describe_error(error, names) for error in errors))
        confused_pairs.append(
            [
                (names[error.true_label], error.mistake or names[error.predicted_label])
                for error in errors
            ]
        )

    return Mistakes(
        "the model's confidence in its worst mistake",
        np.array(worst_confidences, np.float32),
        targets,
        predictions,
        confused_pairs,
        kinds=kinds,
    )


def build_outcome_table(
    scores: Scores, pairings_per_image: PairingsPerImage, outcomes: Sequence[str]
) -> TableRows:
    """Return a table that counts how many of each image's objects have each of these outcomes."""
    id_column = get_id_column(scores)
    rows: list[list[object]] = [[id_column, *outcomes]]
    for image_id, image_pairings in zip(scores[id_column], pairings_per_image, strict=True):
        counts = Counter(_classify_pairing(pairing) for pairing in image_pairings)
        rows.append([image_id, *(counts[outcome] for outcome in outcomes)])
    return rows


def draw_detection_charts(
    curves: dict[int, np.ndarray], pairings_per_image: PairingsPerImage, class_names: Sequence[str]
) -> dict[str, Image.Image]:
    """Return charts of each class's AP, of precision and recall, and of the confusion matrix.

    Return no charts if the split has no true boxes.
    """
    # Each class's precisions are [IoU thresholds, recalls], and the first threshold is 0.5.
    precisions = {class_names[label]: values for label, values in curves.items()}
    if not precisions:
        return {}
    average_precisions = {name: values.mean() for name, values in precisions.items()}
    precisions_at_iou50 = {name: values[0] for name, values in precisions.items()}

    label_pairs = [
        (pairing.true_label, pairing.predicted_label)
        for image_pairings in pairings_per_image
        for pairing in image_pairings
    ]
    names = [*class_names, BACKGROUND]
    # The modulo turns the label -1 into the background's index.
    true_labels, predicted_labels = np.transpose(label_pairs) % len(names)
    return {
        "class_ap": charts.plot_bars(average_precisions, "AP"),
        "precision_recall": charts.plot_precision_recall(RECALL_POINTS, precisions_at_iou50),
        "confusion_matrix": charts.plot_confusion_matrix(true_labels, predicted_labels, names),
    }


def draw_pairings(
    example: Batch,
    panels: tuple[Image.Image, Image.Image],
    true_boxes: Sequence[BoxToDraw],
    image_pairings: Sequence[Pairing],
    class_names: Sequence[str],
    shows_correct: bool = True,
) -> Tile:
    """Draw the true boxes on one picture and the detections on another. Mistakes get captions."""
    width, height = panels[0].size
    true_boxes = list(true_boxes)
    detected_boxes = []
    for pairing in image_pairings:
        box = pairing.box * (width, height, width, height)
        outcome = _classify_pairing(pairing)
        if outcome == MISSED:
            true_boxes.append(BoxToDraw(box, get_class_colour(pairing.true_label), MISSED))
        elif shows_correct or outcome != CORRECT:
            box_caption = _build_box_caption(pairing, class_names)
            detected_boxes.append(
                BoxToDraw(box, get_class_colour(pairing.predicted_label), box_caption)
            )

    picture = join_side_by_side(list(map(draw_boxes, panels, (true_boxes, detected_boxes))))
    labels = [
        label
        for pairing in image_pairings
        for label in (pairing.true_label, pairing.predicted_label)
    ]
    legend = build_box_legend(labels, class_names)

    outcomes = sorted(map(_classify_pairing, image_pairings), key=OUTCOMES.index)
    summary = _format_counts(outcomes) or "no objects"
    colour = CORRECT_COLOUR if all(outcome == CORRECT for outcome in outcomes) else WRONG_COLOUR
    return Tile(add_legend(picture, legend), f"{summary}\n{get_file_name(example)}", colour)


def _classify_pairing(pairing: Pairing) -> str:
    """Return which of the OUTCOMES a pairing is."""
    if pairing.mistake:
        return pairing.mistake
    if pairing.true_label == pairing.predicted_label:
        return CORRECT
    if pairing.predicted_label < 0:
        return MISSED
    if pairing.true_label < 0:
        return FALSE_POSITIVE
    return MISLABELLED


def _compute_median_correct_score(pairings_per_image: PairingsPerImage) -> np.floating:
    """Return the median score of the correct detections in all images, or 1 if there are none."""
    correct_scores = [
        pairing.score
        for image_pairings in pairings_per_image
        for pairing in image_pairings
        if _classify_pairing(pairing) == CORRECT
    ]
    return np.median(correct_scores or [1])


def _compute_confidence(
    error: Pairing, typical_score: np.floating, thresholds: np.ndarray
) -> float:
    """Return how confident the model is in one mistake, on the scale of a detection's score.

    A missed box counts like a typical correct detection if nothing was detected there, and less as
    its best detection nears the threshold. A false positive that overlaps a true box of its class
    counts half.
    """
    outcome = _classify_pairing(error)
    if outcome == MISSED:
        shortfall = 1 - error.score / max(thresholds[error.true_label], 1e-6)
        return float(typical_score * max(0.01, shortfall))
    if outcome == FALSE_POSITIVE and error.is_near:
        return error.score / 2
    return error.score


def _describe_error(error: Pairing, class_names: Sequence[str]) -> str:
    """Return a mistake's outcome and class, such as "missed cat" or "false dog"."""
    outcome = _classify_pairing(error)
    label = error.true_label if outcome == MISSED else error.predicted_label
    return f"{outcome} {class_names[label]}"


def _build_box_caption(pairing: Pairing, class_names: Sequence[str]) -> str:
    """Return what is wrong with a detection and its score, or "" for a correct detection."""
    outcome = _classify_pairing(pairing)
    if outcome == FALSE_POSITIVE:
        return f"{FALSE_POSITIVE} {pairing.score:.2f}"
    if outcome == MISLABELLED:
        predicted_name = class_names[pairing.predicted_label]
        return f"{predicted_name}, not {class_names[pairing.true_label]} {pairing.score:.2f}"
    return pairing.mistake


def _format_counts(words: Iterable[str]) -> str:
    """Return how often each word occurs, as text such as "2 cat, 1 dog"."""
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())
