"""The regression task, which predicts one number or several for each image."""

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
from pipelines.models.backbones import BackboneOutputs
from pipelines.models.blocks import HEAD_PREFIX
from pipelines.pictures import charts
from pipelines.pictures.examples import MAX_CAPTION_VALUES, format_number, to_picture
from pipelines.pictures.grid import Tile
from pipelines.tasks.base import PredictFn, TableRows, get_id_column
from pipelines.tasks.headed import PooledTask
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw


@dataclass(kw_only=True)
class Regress(PooledTask):
    """Predict one number or several for each image, with a Huber loss.

    The head learns standardized values, and a frozen last layer converts them to the data's units.
    """

    needs = ("image", "value")
    output_type = output_types.ValuesOutput
    picture_title = "predicted, and true in brackets"

    label_field: Literal["value"] = "value"

    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Add a linear layer for the standardized values, and a rescaling to the data's units."""
        self.column_names = self.schema.get_entry_names("value")
        # This is subtracted from targets that are too large for float32, such as timestamps.
        self.offset = np.array(self.schema.fields["value"].offset or 0.0)
        standardized = self.build_linear_head(
            features, len(self.column_names), kernel_initializer="zeros", dtype="float32"
        )
        # A frozen batch norm is a scale and a shift. A GPU does not round those, as it would round
        # a matrix product.
        self.denormalization = layers.BatchNormalization(
            epsilon=1e-12, trainable=False, name=f"{HEAD_PREFIX}_units", dtype="float32"
        )
        return self.denormalization(standardized)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """Set the last layer's scale and shift to the training targets' std and mean."""
        values = pipeline.collect_training_values("value").astype(np.float64) - self.offset
        self.mean = values.mean(axis=0).astype(np.float32)
        std = values.std(axis=0)
        self.denormalization.gamma.assign(np.where(std > 0, std, 1))
        self.denormalization.beta.assign(self.mean)

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the Huber loss, which is linear beyond one standard deviation, for outliers."""
        predictions = self.forward(batch, training=True)
        targets = tf.cast(tf.cast(batch["value"], tf.float64) - self.offset, tf.float32)
        errors = tf.abs(predictions - targets) / self.denormalization.gamma
        return {"loss": tf.reduce_mean(tf.where(errors < 1, errors**2 / 2, errors - 0.5))}

    def predict(self, batch: Batch) -> Batch:
        """Return the predicted values, in the data's units."""
        return {"value": self._add_offset(self.forward(batch))}

    def baselines(self) -> dict[str, PredictFn]:
        """Return a baseline that always predicts the training split's mean."""

        def predict_mean(batch: Batch) -> Batch:
            """Predict the training set's mean for every example."""
            means = tf.zeros_like(batch["value"], tf.float32) + self.mean
            return {"value": self._add_offset(means)}

        return {"": predict_mean}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return each example's true and predicted values."""
        return {"value": batch["value"], "predicted": outputs["value"]}

    def build_metrics(self) -> list[Metric]:
        """Return the mean absolute error and R2."""
        return [MeanAbsoluteError(self.column_names), R2(self.column_names, self.offset)]

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image with its predicted values, and the true ones in brackets."""
        columns = list(zip(self.column_names, output["value"], example["value"], strict=True))
        lines = [
            f"{name} {format_number(prediction)} ({format_number(target)})"
            for name, prediction, target in columns[:MAX_CAPTION_VALUES]
        ]
        return Tile(to_picture(example["image"], self.schema), "\n".join(lines))

    def draw_charts(self, scores: Scores) -> dict[str, Image.Image]:
        """Draw a scatter plot of the predicted against the true values."""
        chart = charts.plot_scatter(scores["value"], scores["predicted"], self.column_names)
        return {"scatter": chart}

    def build_tables(self, scores: Scores) -> dict[str, TableRows]:
        """Return the table of each example's true and predicted values."""
        id_column = get_id_column(scores)
        predicted_columns = [f"predicted_{name}" for name in self.column_names]
        header = [id_column, *self.column_names, *predicted_columns]
        rows = zip(scores[id_column], *scores["value"].T, *scores["predicted"].T, strict=True)
        return {"predictions": [header, *rows]}

    def rank_mistakes(self, scores: Scores) -> Mistakes:
        """Rank the examples by their absolute error, or by its standardized mean over columns."""
        errors = np.abs(scores["predicted"] - scores["value"])
        if len(self.column_names) > 1:  # The columns may have different units.
            std = self.denormalization.gamma.numpy()
            description = "the mean error, in standard deviations of the training split"
        else:
            std = 1
            description = "the absolute error"

        targets = [_format_values(row) for row in scores["value"]]
        predictions = [_format_values(row) for row in scores["predicted"]]
        return Mistakes(description, (errors / std).mean(axis=1), targets, predictions)

    def _add_offset(self, values: tf.Tensor) -> tf.Tensor:
        """Return the network's values plus the targets' offset in float64, if they have one."""
        if not self.schema.fields["value"].offset:
            return values
        return tf.cast(values, tf.float64) + self.offset


def _format_values(values: np.ndarray) -> str:
    """Return one example's values as text, joined by semicolons."""
    return "; ".join(format_number(value, 6) for value in values)
