"""The multi-label classification task, which predicts any number of tags for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor
from PIL import Image
from pydantic import Field
from scipy.special import expit

from pipelines import metrics, output_types
from pipelines.core import Batch
from pipelines.core.names import format_tags
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics import thresholds
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.multilabel import (
    F1,
    MeanAveragePrecision,
    MicroF1,
    TagAveragePrecision,
    TagF1,
)
from pipelines.models.backbones import BackboneOutputs
from pipelines.output_types.base import ServeFn
from pipelines.pictures import charts
from pipelines.pictures.examples import to_picture
from pipelines.pictures.grid import CORRECT_COLOUR, WRONG_COLOUR, Tile
from pipelines.tasks.base import (
    LACKING_CLASS_LOGIT,
    MAX_PER_CLASS_METRICS,
    PredictFn,
    TableRows,
    get_id_column,
)
from pipelines.tasks.class_weights import Weights, compute_class_weights
from pipelines.tasks.headed import PooledTask, Views
from pipelines.tasks.mistakes import ConfusedPair, Mistakes
from pipelines.transforms import Draw

# If at least this fraction of the training examples has a tag, every prediction gets a tag too.
ALWAYS_TAGGED_FRACTION = 0.99
DEFAULT_THRESHOLD = 0.5  # for every tag, until thresholds are tuned on validation
NO_TAG = "no tag"


@dataclass(kw_only=True)
class Multilabel(PooledTask):
    """Predict any number of tags for each image, with a binary cross-entropy loss for each tag."""

    needs = ("image", "tags")
    output_type = output_types.TagScoresOutput
    picture_title = "predicted tags, and the true ones where they differ"

    label_field: Literal["tags"] = "tags"
    class_weights: Weights | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    tta: Views = False

    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Add a linear layer with one logit for each tag."""
        self.tag_names = self.schema.get_entry_names("tags")
        return self.build_linear_head(features, len(self.tag_names))

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """Set the head's bias, the tags' loss weights and the decision rule from the training tags.

        The head starts at each tag's frequency, so that the first steps are not spent on learning
        that rare tags are rare.
        """
        tags = pipeline.collect_training_values("tags").clip(0, 1)
        frequencies = (tags.sum(axis=0) + 0.5) / (len(tags) + 1)
        self.prior_logits = np.log(frequencies / (1 - frequencies), dtype=np.float32)
        self.output_layer.bias.assign(self.prior_logits)

        counts = np.count_nonzero(tags, axis=0).tolist()
        self.weights = compute_class_weights(self.class_weights, self.tag_names, counts)

        tagged_fraction = tags.any(axis=1).mean()
        self.tuned = {"at_least_one": bool(tagged_fraction >= ALWAYS_TAGGED_FRACTION)}
        self.is_tuned_on_scored_split = pipeline.data.is_used_for_tuning and not self.threshold

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the binary cross-entropy. A tag's weight applies to the examples that have it."""
        logits = self.forward(batch, training=True)
        tag_losses = tf.nn.weighted_cross_entropy_with_logits(batch["tags"], logits, self.weights)
        return {"loss": tf.reduce_mean(tag_losses)}

    def predict(self, batch: Batch) -> Batch:
        """Return the batch's tag logits, with test-time augmentation if it is on."""
        return {"logits": self.forward(batch, tta=self.tta)}

    def estimate(self, batch: Batch) -> Batch:
        """Return the batch's tag probabilities, which an ensemble can average."""
        return {"probabilities": tf.sigmoid(self.predict(batch)["logits"])}

    def postprocess(self, estimate: Batch) -> Batch:
        """Convert averaged probabilities back to logits."""
        probabilities = tf.clip_by_value(estimate["probabilities"], 1e-7, 1 - 1e-7)
        return {"logits": tf.math.log(probabilities / (1 - probabilities))}

    def baselines(self) -> dict[str, PredictFn]:
        """Return a baseline that always predicts the tag frequencies of the training split."""
        return {"": lambda batch: {"logits": tf.zeros_like(batch["tags"]) + self.prior_logits}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return each example's true tags, predicted probabilities and loss."""
        tags = batch["tags"]
        logits = outputs["logits"]
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tags, logits), 1)
        return {"tags": tags, "probabilities": tf.sigmoid(logits), "loss": loss}

    def tune(self, scores: Scores) -> None:
        """Store a probability threshold for each tag, tuned for F1 on validation."""
        tag_thresholds = thresholds.tune_thresholds(scores["tags"], scores["probabilities"])
        self.tuned = self.tuned | {"thresholds": tag_thresholds.tolist()}

    @property
    def thresholds(self) -> np.ndarray:
        """The probability that each tag needs: task.threshold if set, or else the tuned one."""
        values = self.threshold or self.tuned.get("thresholds", DEFAULT_THRESHOLD)
        return np.full(len(self.tag_names), values, np.float32)

    @property
    def predicts_at_least_one(self) -> bool:
        """Whether an image on which no tag passes gets the tag that is nearest to its threshold."""
        return not self.threshold and self.tuned.get("at_least_one", False)

    def add_whole_split_scores(self, scores: Scores, groups: np.ndarray) -> Scores:
        """Add `predicted`: a boolean [examples, tags] array of the tags that pass their thresholds.

        On the split that thresholds are tuned on, each example gets thresholds that were tuned
        without its group, so that the metrics are not too optimistic.
        """
        probabilities = scores["probabilities"]
        at_least_one = self.predicts_at_least_one
        if self.is_tuned_on_scored_split:
            predicted = thresholds.predict_cross_fitted(
                scores["tags"], probabilities, at_least_one, groups
            )
        else:
            predicted = thresholds.apply_thresholds(probabilities, self.thresholds, at_least_one)
        return scores | {"predicted": predicted}

    def build_metrics(self) -> list[Metric]:
        """Return mean average precision and F1, also by tag unless there are too many tags."""
        task_metrics = [MeanAveragePrecision(), F1(), MicroF1(), metrics.LOSS]
        if len(self.tag_names) <= MAX_PER_CLASS_METRICS:
            task_metrics += [TagF1(self.tag_names), TagAveragePrecision(self.tag_names)]
        return task_metrics

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image with its predicted and its true tags."""
        probabilities = expit(output["logits"][None])
        is_predicted = thresholds.apply_thresholds(
            probabilities, self.thresholds, self.predicts_at_least_one
        )
        true_tags = format_tags(example["tags"], self.tag_names)
        predicted_tags = format_tags(is_predicted[0], self.tag_names)

        image = to_picture(example["image"], self.schema)
        caption = predicted_tags or NO_TAG
        if predicted_tags == true_tags:
            return Tile(image, caption, CORRECT_COLOUR)
        return Tile(image, f"{caption}\ntrue: {true_tags or NO_TAG}", WRONG_COLOUR)

    def draw_charts(self, scores: Scores) -> dict[str, Image.Image]:
        """Draw a bar chart of each tag's F1 score."""
        f1_by_tag = TagF1(self.tag_names).compute_by_tag(F1().measure(scores))
        if not f1_by_tag:
            return {}
        return {"tag_f1": charts.plot_bars(f1_by_tag, "F1")}

    def build_tables(self, scores: Scores) -> dict[str, TableRows]:
        """Return the table of each example's true tags, predicted tags and probabilities."""
        id_column = get_id_column(scores)
        probability_columns = [f"probability_{name}" for name in self.tag_names]
        rows = [[id_column, "tags", "predicted", *probability_columns]]

        columns = [scores[name] for name in (id_column, "tags", "predicted", "probabilities")]
        for example_id, tags, is_predicted, probabilities in zip(*columns, strict=True):
            true_tags = format_tags(tags, self.tag_names)
            predicted_tags = format_tags(is_predicted, self.tag_names)
            rows.append([example_id, true_tags, predicted_tags, *probabilities])
        return {"predictions": rows}

    def rank_mistakes(self, scores: Scores) -> Mistakes:
        """Rank the examples by their loss, and pair each missed tag with each wrongly added one."""
        is_true = scores["tags"] > 0.5
        is_predicted = scores["predicted"]
        targets = [format_tags(row, self.tag_names) for row in is_true]
        predictions = [format_tags(row, self.tag_names) for row in is_predicted]

        errors = zip(is_true & ~is_predicted, is_predicted & ~is_true, strict=True)
        confused_pairs = [self._pair_tags(is_missed, is_added) for is_missed, is_added in errors]
        return Mistakes("the loss", scores["loss"], targets, predictions, confused_pairs)

    def add_classes(self, names: Sequence[str]) -> PredictFn:
        """Add tags, and return a function that gives them low logits."""
        self.tag_names = (*self.tag_names, *names)
        self.is_tuned_on_scored_split = False
        if "thresholds" in self.tuned:
            padding = [DEFAULT_THRESHOLD] * len(names)
            self.tuned = self.tuned | {"thresholds": [*self.tuned["thresholds"], *padding]}

        def pad_logits(outputs: Batch) -> Batch:
            """Append a very low logit for each added tag."""
            paddings = [[0, 0], [0, len(names)]]
            return {
                "logits": tf.pad(outputs["logits"], paddings, constant_values=LACKING_CLASS_LOGIT)
            }

        return pad_logits

    def serve(self, batch: Batch) -> Batch:
        """Return each tag's probability, and `tags`, which is 1 for each predicted tag."""
        outputs = self.estimate(batch)
        ratios = outputs["probabilities"] / self.thresholds
        is_predicted = ratios > 1
        if self.predicts_at_least_one:
            is_nearest = ratios >= tf.reduce_max(ratios, 1, keepdims=True)
            is_predicted = is_predicted | is_nearest
        return outputs | {"tags": tf.cast(is_predicted, tf.int32)}

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Run an export on a batch, and return its probabilities as logits."""
        return self.postprocess(super().predict_with_export(serve, batch))

    def _pair_tags(self, is_missed: np.ndarray, is_added: np.ndarray) -> list[ConfusedPair]:
        """Return every pair of a missed tag and a wrongly added tag of one example, by name.

        If tags were only missed, or only added, the other half of each pair is "no tag".
        """
        missed_tags = [self.tag_names[index] for index in np.flatnonzero(is_missed)]
        added_tags = [self.tag_names[index] for index in np.flatnonzero(is_added)]
        if not missed_tags and not added_tags:
            return []
        return list(product(missed_tags or [NO_TAG], added_tags or [NO_TAG]))
