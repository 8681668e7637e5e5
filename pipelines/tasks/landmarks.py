"""Regressing points."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from pydantic import NonNegativeInt, PositiveFloat

from pipelines import metrics, output_types
from pipelines.core import Batch, UserError
from pipelines.core.fields.points import EXTENT, PREDICTED, mapped
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import MeanOfEach, Metric, Scores
from pipelines.metrics.regression import FailureRate
from pipelines.models import QuickNet
from pipelines.models.backbones import Outputs
from pipelines.models.blocks import HEAD, conv_block
from pipelines.output_types.base import Serve
from pipelines.pictures.examples import tile_of
from pipelines.pictures.grid import BAD, INK, Tile
from pipelines.tasks.base import PredictFn
from pipelines.tasks.headed import HeadedTask
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw

IBUG_POINTS, IBUG_EYE_CORNERS = 68, (36, 45)
OFFSET_SCALE = 0.02  # keeps the head's steps small beside the size of a face


@dataclass(kw_only=True)
class Landmarks(HeadedTask):
    needs = ("image", "points")
    output_type = output_types.Points
    picture_title = "green: true, red: predicted"

    eye_corners: tuple[NonNegativeInt, NonNegativeInt] | None = None
    failure_threshold: PositiveFloat = 0.08

    def head(self, features: Outputs) -> KerasTensor:
        count = self.schema.shapes["points"][0]
        if max(self.eye_corners or [0]) >= count:
            raise UserError(f"task.eye_corners must be among the points 0 to {count - 1}.")
        if isinstance(self.model, QuickNet):
            raise UserError("model=quick_net pools away where things lie. Use model=small_resnet.")
        # Flattened, not pooled: where a feature lies is the answer.
        flat = layers.Flatten()(conv_block(features["map"], "neck", 32, 1))
        flat = layers.Dropout(self.model.dropout)(flat)
        self.last = layers.Dense(2 * count, kernel_initializer="zeros", name=HEAD, dtype="float32")
        points = self.last(layers.Rescaling(OFFSET_SCALE)(flat))
        return layers.Reshape((count, 2), dtype="float32")(points)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        points = np.ma.masked_invalid(pipeline.training_values("points"))
        self.mean_shape = points.mean(axis=0).filled(0.5).astype(np.float32)
        self.last.bias.assign(self.mean_shape.ravel())

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        points = self.network(batch["image"], training=True)
        return {"loss": tf.reduce_mean(self._errors(points, batch))}

    def predict(self, batch: Batch) -> Batch:
        return {"points": self.network(batch["image"], training=False)}

    def baselines(self) -> dict[str, PredictFn]:
        return {"": lambda batch: {"points": tf.zeros_like(batch["points"]) + self.mean_shape}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        both = tf.concat([batch["points"], outputs["points"]], -1)
        gaps = tf.norm((outputs["points"] - batch["points"]) * self._extent(batch), axis=-1)
        worst = tf.argmax(tf.where(tf.math.is_nan(gaps), -1.0, gaps), 1)
        # Its number, then its true and its predicted x and y.
        parts = [tf.cast(worst, tf.float32)[:, None], tf.gather(both, worst, batch_dims=1)]
        errors = self._errors(outputs["points"], batch)
        return {"nme": errors, "worst_point": tf.concat(parts, 1)}

    def build_metrics(self) -> list[Metric]:
        others = MeanOfEach(but={"index", "worst_point", *self.schema.fields})
        return [metrics.NME, FailureRate(self.failure_threshold), others]

    def mistakes(self, scores: Scores) -> Mistakes:
        rows, place = scores["worst_point"], "point {:.0f} at {:.3f}, {:.3f}"
        truth, answer = ([place.format(*row) for row in rows[:, [0, x, x + 1]]] for x in (1, 3))
        return Mistakes("nme", scores["nme"], truth, answer)

    def picture(self, example: Batch, output: Batch) -> Tile:
        image = tile_of(example, self.schema).image
        self.schema.spatial["points"].draw_on(image, output["points"], PREDICTED)
        one = {name: example[name][None] for name in example.keys() & {"points", EXTENT}}
        error = float(self._errors(output["points"][None], one)[0])
        return Tile(image, f"nme {error:.3f}", BAD if error > self.failure_threshold else INK)

    def serve(self, batch: Batch) -> Batch:
        return {"points": mapped(self.predict(batch)["points"], batch["to_source"])}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        extent = tf.constant(self.schema.fixed_size[::-1], tf.float32)
        return {"points": super().predict_through(serve, batch)["points"] / extent}

    def _extent(self, batch: Batch) -> tf.Tensor:
        """[examples, 1, 2] widths and heights: the original's, or in training the frame's."""
        frame = tf.constant([self.schema.fixed_size], tf.float32)
        return batch.get(EXTENT, frame)[:, None, ::-1]

    def _errors(self, predicted: tf.Tensor, batch: Batch) -> tf.Tensor:
        """The mean distance, over that between the eye corners or else the points' diagonal.

        A missing point is NaN, and is left out.
        """
        true, extent = batch["points"], self._extent(batch)

        def length(vectors: tf.Tensor) -> tf.Tensor:
            pixels = vectors * extent
            return tf.sqrt(tf.reduce_sum(tf.square(pixels), -1) + 1e-12)

        present = ~tf.math.is_nan(true)
        count = tf.reduce_sum(tf.cast(present[..., 0], tf.float32), 1)
        low = tf.reduce_min(tf.where(present, true, np.inf), 1)
        unit = tf.reduce_max(tf.where(present, true, -np.inf), 1) - low
        unit = tf.where(count[:, None] > 1, unit, 1.0)
        corners = self.eye_corners or (IBUG_EYE_CORNERS if true.shape[1] == IBUG_POINTS else None)
        if corners:
            between = true[:, corners[0]] - true[:, corners[1]]
            unit = tf.where(tf.math.is_nan(between), unit, between)
        distances = length(tf.where(present, predicted - tf.where(present, true, 0.0), 0.0))
        return tf.reduce_sum(distances, 1) / count / tf.maximum(length(unit[:, None])[:, 0], 1.0)
