"""The base class of the tasks that find objects, each with a class and a score."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines.core import Batch, Probability
from pipelines.core.fields.boxes import NO_BOX
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.detection import BoxAveragePrecision, Pairing, compute_precision_curves
from pipelines.metrics.object_counts import COUNT_METRICS, build_class_table, tune_thresholds
from pipelines.pictures.examples import unbatch
from pipelines.standalone.thresholds import list_thresholds
from pipelines.tasks.base import MAX_PER_CLASS_METRICS, PredictFn, TableRows
from pipelines.tasks.headed import HeadedTask, Views
from pipelines.tasks.mistakes import Mistakes
from pipelines.tasks.objects import review

DEFAULT_THRESHOLD = 0.3  # the score threshold until one is tuned on validation


@dataclass(kw_only=True)
class ObjectTask(HeadedTask):
    """A task whose scores are the `detections`, `truths` and `outcomes` of `metrics.detection`."""

    picture_title = "true, and predicted. Mistakes have captions"
    average_precision: ClassVar[type[BoxAveragePrecision]] = BoxAveragePrecision
    outcomes: ClassVar[Sequence[str]] = review.BOX_OUTCOMES  # the ones that a pairing can have

    threshold: Probability | dict[str, Probability] | None = None
    tta: Views = False

    def __post_init__(self) -> None:
        """Check the classes that the threshold names, and build the network."""
        self.class_names = self.schema.output_names
        list_thresholds(self.threshold, self.class_names)
        super().__post_init__()

    @abstractmethod
    def pair_objects(self, scores: Batch) -> list[Pairing]:
        """Pair one image's true objects with its detections that pass their thresholds."""

    def build_metrics(self) -> list[Metric]:
        """Return mean average precision, and each class's metrics unless there are too many."""
        if len(self.class_names) > MAX_PER_CLASS_METRICS:
            return [self.average_precision()]
        by_class = [metric(self.class_names, self.thresholds) for metric in COUNT_METRICS]
        return [self.average_precision(self.class_names), *by_class]

    def tune(self, scores: Scores) -> None:
        """Store the score thresholds that have the best F1 on validation."""
        common, by_class = tune_thresholds(scores, len(self.class_names))
        self.tuned = {"threshold": common, "thresholds": by_class}

    @property
    def thresholds(self) -> np.ndarray:
        """The score that each class needs: task.threshold if that sets it, or the tuned one."""
        common = self.tuned.get("threshold", DEFAULT_THRESHOLD)
        tuned = np.full(len(self.class_names), common, np.float32)
        by_class = self.tuned.get("thresholds", [])
        tuned[: len(by_class)] = by_class
        chosen = list_thresholds(self.threshold, self.class_names)
        return np.where(np.isnan(chosen), tuned, chosen)

    def rank_mistakes(self, scores: Scores) -> Mistakes:
        """Rank the images by their most confident mistake."""
        pairings = self._pair_all(scores)
        return review.rank_detection_mistakes(pairings, self.class_names, self.thresholds)

    def draw_charts(self, scores: Scores) -> dict[str, Image.Image]:
        """Draw the precision-recall curve, the confusion matrix and each class's AP."""
        curves = compute_precision_curves(scores, self.average_precision.max_detections)
        return review.draw_detection_charts(curves, self._pair_all(scores), self.class_names)

    def build_tables(self, scores: Scores) -> dict[str, TableRows]:
        """Return the tables of correct and wrong objects, for each image and for each class."""
        pairings = self._pair_all(scores)
        return {
            "predictions": review.build_outcome_table(scores, pairings, self.outcomes),
            "classes": build_class_table(scores, self.class_names, self.thresholds),
        }

    def add_classes(self, names: Sequence[str]) -> PredictFn:
        """Add classes to score. Objects are scored by their labels, so no output changes."""
        self.class_names = (*self.class_names, *names)
        return lambda outputs: outputs

    def _pair_all(self, scores: Scores) -> review.PairingsPerImage:
        """Return the pairings of each image of a split."""
        return [self.pair_objects(image_scores) for image_scores in unbatch(scores)]


def get_crowd_labels(batch: Batch) -> tf.Tensor:
    """Return [batch, boxes] labels for the crowds, with -1 for every other box.

    A user's dataset need not have the field `crowd_labels`, and then no box is a crowd.
    """
    if "crowd_labels" in batch:
        return batch["crowd_labels"]
    return 0 * batch["box_labels"] + NO_BOX
