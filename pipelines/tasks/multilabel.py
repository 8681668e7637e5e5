"""Any number of tags for each image."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers

from pipelines import metrics
from pipelines.core import Batch
from pipelines.core.settings import PredictOptions
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.multilabel import F1, THRESHOLD, MeanAveragePrecision, MicroF1
from pipelines.models.blocks import HEAD
from pipelines.pictures.examples import tag_names, to_picture
from pipelines.pictures.grid import BAD, GOOD, Tile
from pipelines.tasks.base import PredictFn, Table, example_key
from pipelines.tasks.headed import HeadedTask, Views, logits_over_views
from pipelines.tasks.mistakes import Mistakes
from pipelines.tasks.predictions import Serve
from pipelines.transforms import Draw


@dataclass(kw_only=True)
class Multilabel(HeadedTask):
    needs = ("image", "tags")
    takes_any_size = True
    picture_title = "predicted tags, and the true ones where they differ"

    label_field: Literal["tags"] = "tags"
    tta: Views = False

    def head(self, features: KerasTensor) -> KerasTensor:
        self.names = self.schema.entries_of("tags")
        self.last = layers.Dense(len(self.names), name=HEAD)
        return self.last(self.pooled(features))

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """It starts at each tag's frequency, so that rare tags cost no first steps."""
        tags = pipeline.training_values("tags").clip(0, 1)
        share = (tags.sum(axis=0) + 0.5) / (len(tags) + 1)
        self.prior = np.log(share / (1 - share), dtype=np.float32)
        self.last.bias.assign(self.prior)

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        logits = self.network(batch["image"], training=True)
        return {"loss": tf.reduce_mean(self.score(batch, {"logits": logits})["loss"])}

    def predict(self, batch: Batch) -> Batch:
        return {"logits": logits_over_views(self.network, batch["image"], self.tta, self.schema)}

    def baselines(self) -> dict[str, PredictFn]:
        return {"": lambda batch: {"logits": tf.zeros_like(batch["tags"]) + self.prior}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        tags, logits = batch["tags"], outputs["logits"]
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tags, logits), 1)
        return {"tags": tags, "probabilities": tf.sigmoid(logits), "loss": loss}

    def build_metrics(self) -> list[Metric]:
        return [MeanAveragePrecision(), F1(), MicroF1(), metrics.LOSS]

    def picture(self, example: Batch, output: Batch) -> Tile:
        true = tag_names(example["tags"], self.names)
        predicted = tag_names(output["logits"] > 0, self.names)
        image = to_picture(example["image"], self.schema)
        if predicted == true:
            return Tile(image, predicted or "no tag", GOOD)
        return Tile(image, f"{predicted or 'no tag'}\ntrue: {true or 'no tag'}", BAD)

    def tables(self, scores: Scores) -> dict[str, Table]:
        key = example_key(scores)
        header = [key, "tags", "predicted", *(f"probability_{name}" for name in self.names)]
        examples = zip(scores[key], scores["tags"], scores["probabilities"], strict=True)
        named = partial(tag_names, names=self.names)
        rows = ([name, named(true), named(found), *found] for name, true, found in examples)
        return {"predictions": [header, *rows]}

    def mistakes(self, scores: Scores) -> Mistakes:
        """Each tag that was missed is paired with each that was added."""
        true, found = scores["tags"] > THRESHOLD, scores["probabilities"] > THRESHOLD

        def named(chosen: np.ndarray) -> list[str]:
            return [self.names[at] for at in np.flatnonzero(chosen)] or ["no tag"]

        truth, answer = ([tag_names(each, self.names) for each in side] for side in (true, found))
        pairs = zip(true & ~found, found & ~true, strict=True)
        confused = [list(product(named(t), named(f))) if (t | f).any() else [] for t, f in pairs]
        return Mistakes("the loss", scores["loss"], truth, answer, confused)

    def serve(self, batch: Batch) -> Batch:
        return {"probabilities": tf.sigmoid(self.predict(batch)["logits"])}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        found = tf.clip_by_value(super().predict_through(serve, batch)["probabilities"], 1e-7, 1)
        return {"logits": tf.math.log(found / (1 - found + 1e-7))}

    def prediction_cells(self, prediction: Batch, options: PredictOptions) -> Batch:
        found = prediction["probabilities"]
        each = {f"probability_{name}": p for name, p in zip(self.names, found, strict=True)}
        return {"tags": tag_names(found > THRESHOLD, self.names)} | each
