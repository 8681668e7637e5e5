"""One number for each image, or several."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from PIL import Image

from pipelines import output_types
from pipelines.core import Batch
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.regression import R2, MeanAbsoluteError
from pipelines.models.backbones import Outputs
from pipelines.models.blocks import HEAD
from pipelines.pictures import charts
from pipelines.pictures.examples import number, to_picture
from pipelines.pictures.grid import Tile
from pipelines.tasks.base import PredictFn, Table, example_key
from pipelines.tasks.headed import PooledTask
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw


@dataclass(kw_only=True)
class Regress(PooledTask):
    """It learns in deviations from the mean. A fixed last layer gives the data's own units."""

    needs = ("image", "value")
    output_type = output_types.Values
    picture_title = "predicted, and true in brackets"

    label_field: Literal["value"] = "value"

    def head(self, features: Outputs) -> KerasTensor:
        self.names = self.schema.entries_of("value")
        self.offset = np.array(self.schema.fields["value"].offset or 0.0)
        found = self.linear(features, len(self.names), kernel_initializer="zeros", dtype="float32")
        # Frozen, this is a scale and a shift, which no GPU rounds as it does a matrix product.
        self.units = layers.BatchNormalization(
            epsilon=1e-12, trainable=False, name=f"{HEAD}_units", dtype="float32"
        )
        return self.units(found)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        values = pipeline.training_values("value").astype(np.float64) - self.offset
        self.mean, deviation = values.mean(axis=0).astype(np.float32), values.std(axis=0)
        self.units.gamma.assign(np.where(deviation > 0, deviation, 1))
        self.units.beta.assign(self.mean)

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Huber's: squared up to one deviation, and linear beyond, for outliers."""
        predicted = self.forward(batch, training=True)
        true = tf.cast(tf.cast(batch["value"], tf.float64) - self.offset, tf.float32)
        errors = tf.abs(predicted - true) / self.units.gamma
        return {"loss": tf.reduce_mean(tf.where(errors < 1, errors**2 / 2, errors - 0.5))}

    def predict(self, batch: Batch) -> Batch:
        return self._whole(self.forward(batch))

    def baselines(self) -> dict[str, PredictFn]:
        return {
            "": lambda batch: self._whole(tf.zeros_like(batch["value"], tf.float32) + self.mean)
        }

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        return {"value": batch["value"], "predicted": outputs["value"]}

    def build_metrics(self) -> list[Metric]:
        return [MeanAbsoluteError(self.names), R2(self.names, self.offset)]

    def picture(self, example: Batch, output: Batch) -> Tile:
        triples = list(zip(self.names, output["value"], example["value"], strict=True))[:4]
        lines = (f"{name} {number(found)} ({number(true)})" for name, found, true in triples)
        return Tile(to_picture(example["image"], self.schema), "\n".join(lines))

    def charts(self, scores: Scores) -> dict[str, Image.Image]:
        return {"scatter": charts.scatter(scores["value"], scores["predicted"], self.names)}

    def tables(self, scores: Scores) -> dict[str, Table]:
        key = example_key(scores)
        header = [key, *self.names, *(f"predicted_{name}" for name in self.names)]
        rows = zip(scores[key], *scores["value"].T, *scores["predicted"].T, strict=True)
        return {"predictions": [header, *rows]}

    def mistakes(self, scores: Scores) -> Mistakes:
        errors = np.abs(scores["predicted"] - scores["value"])
        several = len(self.names) > 1  # whose units may differ
        score = (errors / (self.units.gamma.numpy() if several else 1)).mean(axis=1)
        truth, answer = (
            ["; ".join(number(value, 6) for value in row) for row in scores[name]]
            for name in ("value", "predicted")
        )
        meaning = "the mean error, in deviations of train" if several else "the absolute error"
        return Mistakes(meaning, score, truth, answer)

    def _whole(self, values: tf.Tensor) -> Batch:
        is_offset = self.schema.fields["value"].offset
        return {"value": tf.cast(values, tf.float64) + self.offset if is_offset else values}
