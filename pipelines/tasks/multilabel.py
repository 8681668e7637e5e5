"""Any number of tags for each image."""

from dataclasses import dataclass
from functools import partial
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
from pipelines.models.backbones import Outputs
from pipelines.output_types.base import Serve
from pipelines.pictures import charts
from pipelines.pictures.examples import tag_names, to_picture
from pipelines.pictures.grid import BAD, GOOD, Tile
from pipelines.tasks.base import PredictFn, Table, example_key
from pipelines.tasks.class_weights import Weights, weights_of
from pipelines.tasks.classify import MOST_CLASS_METRICS
from pipelines.tasks.headed import PooledTask, Views
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw

ALWAYS = 0.99  # where this share of train has a tag, every answer has one


@dataclass(kw_only=True)
class Multilabel(PooledTask):
    needs = ("image", "tags")
    output_type = output_types.TagScores
    picture_title = "predicted tags, and the true ones where they differ"

    label_field: Literal["tags"] = "tags"
    class_weights: Weights | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    tta: Views = False

    def head(self, features: Outputs) -> KerasTensor:
        self.names = self.schema.entries_of("tags")
        return self.linear(features, len(self.names))

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """It starts at each tag's frequency, so that rare tags cost no first steps."""
        tags = pipeline.training_values("tags").clip(0, 1)
        share = (tags.sum(axis=0) + 0.5) / (len(tags) + 1)
        self.prior = np.log(share / (1 - share), dtype=np.float32)
        self.last.bias.assign(self.prior)
        counts = np.count_nonzero(tags, axis=0).tolist()
        self.weights = weights_of(self.class_weights, self.names, counts)
        self.tuned = {"at_least_one": bool(tags.any(axis=1).mean() >= ALWAYS)}
        self.scores_what_it_tunes_on = pipeline.data.is_tuned_on and not self.threshold

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """A tag's weight is on the examples that have it."""
        logits = self.forward(batch, training=True)
        each = tf.nn.weighted_cross_entropy_with_logits(batch["tags"], logits, self.weights)
        return {"loss": tf.reduce_mean(each)}

    def predict(self, batch: Batch) -> Batch:
        return {"logits": self.forward(batch, views=self.tta)}

    def estimate(self, batch: Batch) -> Batch:
        return {"probabilities": tf.sigmoid(self.predict(batch)["logits"])}

    def concluded(self, estimate: Batch) -> Batch:
        found = tf.clip_by_value(estimate["probabilities"], 1e-7, 1 - 1e-7)
        return {"logits": tf.math.log(found / (1 - found))}

    def baselines(self) -> dict[str, PredictFn]:
        return {"": lambda batch: {"logits": tf.zeros_like(batch["tags"]) + self.prior}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        tags, logits = batch["tags"], outputs["logits"]
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tags, logits), 1)
        return {"tags": tags, "probabilities": tf.sigmoid(logits), "loss": loss}

    def tune(self, scores: Scores) -> None:
        found = thresholds.tuned(scores["tags"], scores["probabilities"])
        self.tuned = self.tuned | {"thresholds": found.tolist()}

    @property
    def rule(self) -> tuple[np.ndarray, bool]:
        """The thresholds, and whether the nearest tag is given where none passes."""
        found = self.threshold or self.tuned.get("thresholds", 0.5)
        at_least_one = not self.threshold and self.tuned.get("at_least_one", False)
        return np.full(len(self.names), found, np.float32), at_least_one

    def decided(self, scores: Scores, groups: np.ndarray) -> Scores:
        found, (least, at_least_one) = scores["probabilities"], self.rule
        if self.scores_what_it_tunes_on:
            predicted = thresholds.cross_fitted(scores["tags"], found, at_least_one, groups)
        else:
            predicted = thresholds.tags_at(found, least, at_least_one)
        return scores | {"predicted": predicted}

    def build_metrics(self) -> list[Metric]:
        by_tag = [TagF1(self.names), TagAveragePrecision(self.names)]
        are_few = len(self.names) <= MOST_CLASS_METRICS
        return [MeanAveragePrecision(), F1(), MicroF1(), metrics.LOSS, *by_tag * are_few]

    def picture(self, example: Batch, output: Batch) -> Tile:
        true, found = tag_names(example["tags"], self.names), expit(output["logits"][None])
        predicted = tag_names(thresholds.tags_at(found, *self.rule)[0], self.names)
        image = to_picture(example["image"], self.schema)
        if predicted == true:
            return Tile(image, predicted or "no tag", GOOD)
        return Tile(image, f"{predicted or 'no tag'}\ntrue: {true or 'no tag'}", BAD)

    def charts(self, scores: Scores) -> dict[str, Image.Image]:
        each = TagF1(self.names).by_tag(F1().measure(scores))
        return {"tag_f1": charts.bars(each, "F1")} if each else {}

    def tables(self, scores: Scores) -> dict[str, Table]:
        key = example_key(scores)
        header = [key, "tags", "predicted", *(f"probability_{name}" for name in self.names)]
        examples = zip(
            *(scores[k] for k in (key, "tags", "predicted", "probabilities")), strict=True
        )
        named = partial(tag_names, names=self.names)
        rows = ([name, named(true), named(found), *each] for name, true, found, each in examples)
        return {"predictions": [header, *rows]}

    def mistakes(self, scores: Scores) -> Mistakes:
        """Each tag that was missed is paired with each that was added."""
        true, found = scores["tags"] > 0.5, scores["predicted"]

        def named(chosen: np.ndarray) -> list[str]:
            return [self.names[at] for at in np.flatnonzero(chosen)] or ["no tag"]

        truth, answer = ([tag_names(each, self.names) for each in side] for side in (true, found))
        pairs = zip(true & ~found, found & ~true, strict=True)
        confused = [list(product(named(t), named(f))) if (t | f).any() else [] for t, f in pairs]
        return Mistakes("the loss", scores["loss"], truth, answer, confused)

    def serve(self, batch: Batch) -> Batch:
        found, (least, at_least_one) = self.estimate(batch), self.rule
        margins = found["probabilities"] / least
        is_nearest = margins >= tf.reduce_max(margins, 1, keepdims=True)
        tags = (margins > 1) | is_nearest if at_least_one else margins > 1
        return found | {"tags": tf.cast(tags, tf.int32)}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        return self.concluded(super().predict_through(serve, batch))
