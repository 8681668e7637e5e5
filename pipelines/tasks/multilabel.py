"""Any number of tags for each image."""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers

from pipelines import metrics
from pipelines.core.schema import Batch
from pipelines.loading import Pipeline
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.multilabel import F1, THRESHOLD, MeanAveragePrecision, MicroF1
from pipelines.models.blocks import HEAD
from pipelines.pictures.examples import tag_names, to_picture
from pipelines.pictures.grid import BAD, GOOD, Tile
from pipelines.tasks.base import PredictFn, Table, example_key
from pipelines.tasks.headed import HeadedTask
from pipelines.tasks.mistakes import Mistakes, highest_first
from pipelines.tasks.predictions import PredictOptions, Serve
from pipelines.tasks.tta import Views, logits_over_views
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
        losses = tf.nn.sigmoid_cross_entropy_with_logits(batch["tags"], outputs["logits"])
        probabilities = tf.sigmoid(outputs["logits"])
        return {
            "tags": batch["tags"],
            "probabilities": probabilities,
            "loss": tf.reduce_mean(losses, 1),
        }

    def build_metrics(self) -> list[Metric]:
        return [MeanAveragePrecision(), F1(), MicroF1(), metrics.LOSS]

    def picture(self, example: Batch, output: Batch) -> Tile:
        true, predicted = (
            tag_names(each, self.names) for each in (example["tags"], output["logits"] > 0)
        )
        image = to_picture(example["image"], self.schema)
        if predicted == true:
            return Tile(image, predicted or "no tag", GOOD)
        return Tile(image, f"{predicted or 'no tag'}\ntrue: {true or 'no tag'}", BAD)

    def tables(self, scores: Scores) -> dict[str, Table]:
        key = example_key(scores)
        header = [key, "tags", "predicted", *(f"probability_{name}" for name in self.names)]
        rows = (
            [name, tag_names(true, self.names), tag_names(found, self.names), *found]
            for name, true, found in zip(
                scores[key], scores["tags"], scores["probabilities"], strict=True
            )
        )
        return {"predictions": [header, *rows]}

    def mistakes(self, scores: Scores) -> Mistakes:
        """Each tag that was missed is paired with each that was added."""
        true, found = scores["tags"] > THRESHOLD, scores["probabilities"] > THRESHOLD

        def named(chosen: np.ndarray) -> list[str]:
            return [self.names[at] for at in np.flatnonzero(chosen)] or ["no tag"]

        return Mistakes(
            meaning="the loss",
            score=scores["loss"],
            order=highest_first(scores["loss"]),
            truth=[tag_names(each, self.names) for each in true],
            answer=[tag_names(each, self.names) for each in found],
            confused=[
                list(itertools.product(named(t & ~f), named(f & ~t))) if (t != f).any() else []
                for t, f in zip(true, found, strict=True)
            ],
        )

    def serve(self, batch: Batch) -> Batch:
        return {"probabilities": tf.sigmoid(self.predict(batch)["logits"])}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        found = tf.clip_by_value(super().predict_through(serve, batch)["probabilities"], 1e-7, 1)
        return {"logits": tf.math.log(found / (1 - found + 1e-7))}

    def prediction_cells(self, prediction: Batch, options: PredictOptions) -> Batch:
        found = prediction["probabilities"]
        each = {f"probability_{name}": p for name, p in zip(self.names, found, strict=True)}
        return {"tags": tag_names(found > THRESHOLD, self.names)} | each
