"""The landmark task, which regresses a fixed number of points in each image."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from pydantic import NonNegativeInt, PositiveFloat

from pipelines import metrics, output_types
from pipelines.core import Batch, UserError
from pipelines.core.fields.points import FRAME_EXTENT, PREDICTION_COLOUR, transform_points
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import MeanOfEachScore, Metric, Scores
from pipelines.metrics.regression import FailureRate
from pipelines.models import QuickNet
from pipelines.models.backbones import BackboneOutputs
from pipelines.models.blocks import HEAD_PREFIX, conv_block
from pipelines.output_types.base import ServeFn
from pipelines.pictures.examples import draw_example
from pipelines.pictures.grid import INK, WRONG_COLOUR, Tile
from pipelines.tasks.base import PredictFn
from pipelines.tasks.headed import HeadedTask
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw

# The iBUG annotation of faces: its number of points, and the indices of the outer eye corners.
IBUG_POINT_COUNT = 68
IBUG_EYE_CORNERS = (36, 45)
HEAD_INPUT_SCALE = 0.02  # This keeps the head's updates small compared with the size of a face.


@dataclass(kw_only=True)
class Landmarks(HeadedTask):
    """Predict a fixed number of points in each image, with a normalized mean error (NME) loss."""

    needs = ("image", "points")
    output_type = output_types.PointsOutput
    picture_title = "green: true, red: predicted"

    eye_corners: tuple[NonNegativeInt, NonNegativeInt] | None = None
    failure_threshold: PositiveFloat = 0.08

    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Build the head, and return [batch, points, 2], as x y in normalized coordinates."""
        point_count = self.schema.shapes["points"][0]
        if max(self.eye_corners or [0]) >= point_count:
            raise UserError(f"task.eye_corners must be among the points 0 to {point_count - 1}.")
        if isinstance(self.model, QuickNet):
            raise UserError(
                "model=quick_net pools over the whole image, which loses the positions that "
                "landmarks need. Use model=small_resnet."
            )

        # The feature map is flattened and not pooled, because the features' positions matter.
        flat = layers.Flatten()(conv_block(features["map"], "neck", 32, 1))
        flat = layers.Dropout(self.model.dropout)(flat)
        self.output_layer = layers.Dense(
            2 * point_count, kernel_initializer="zeros", name=HEAD_PREFIX, dtype="float32"
        )
        coordinates = self.output_layer(layers.Rescaling(HEAD_INPUT_SCALE)(flat))
        return layers.Reshape((point_count, 2), dtype="float32")(coordinates)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """Set the head's bias to the mean position of each point in the training split."""
        points = np.ma.masked_invalid(pipeline.collect_training_values("points"))
        self.mean_points = points.mean(axis=0).filled(0.5).astype(np.float32)
        self.output_layer.bias.assign(self.mean_points.ravel())

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the mean normalized error of the predicted points as the loss."""
        points = self.network(batch["image"], training=True)
        return {"loss": tf.reduce_mean(self._compute_nme(points, batch))}

    def predict(self, batch: Batch) -> Batch:
        """Return the predicted points, as normalized [batch, count, 2] coordinates."""
        return {"points": self.network(batch["image"], training=False)}

    def baselines(self) -> dict[str, PredictFn]:
        """Return a baseline that always predicts the training split's mean points."""
        return {"": lambda batch: {"points": tf.zeros_like(batch["points"]) + self.mean_points}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return each example's `nme`, and its `worst_point`.

        `worst_point` is [batch, 5]: the point's index, its true x y, and its predicted x y.
        """
        true_and_predicted = tf.concat([batch["points"], outputs["points"]], -1)
        offsets = outputs["points"] - batch["points"]
        distances = tf.norm(offsets * self._get_image_sizes(batch), axis=-1)
        worst_index = tf.argmax(tf.where(tf.math.is_nan(distances), -1.0, distances), 1)

        index_column = tf.cast(worst_index, tf.float32)[:, None]
        worst_coordinates = tf.gather(true_and_predicted, worst_index, batch_dims=1)
        return {
            "nme": self._compute_nme(outputs["points"], batch),
            "worst_point": tf.concat([index_column, worst_coordinates], 1),
        }

    def build_metrics(self) -> list[Metric]:
        """Return the normalized mean error, the failure rate, and the means of other scores."""
        other_means = MeanOfEachScore(excluded={"index", "worst_point", *self.schema.fields})
        return [metrics.NME, FailureRate(self.failure_threshold), other_means]

    def rank_mistakes(self, scores: Scores) -> Mistakes:
        """Rank the examples by their NME, and give the true and predicted worst point of each."""
        targets = []
        predictions = []
        for index, true_x, true_y, predicted_x, predicted_y in scores["worst_point"]:
            targets.append(f"point {index:.0f} at {true_x:.3f}, {true_y:.3f}")
            predictions.append(f"point {index:.0f} at {predicted_x:.3f}, {predicted_y:.3f}")
        return Mistakes("nme", scores["nme"], targets, predictions)

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image with its true and its predicted points."""
        image = draw_example(example, self.schema).image
        self.schema.spatial_fields["points"].draw_on(image, output["points"], PREDICTION_COLOUR)

        batch = {name: example[name][None] for name in ("points", FRAME_EXTENT) if name in example}
        nme = float(self._compute_nme(output["points"][None], batch)[0])
        return Tile(image, f"nme {nme:.3f}", WRONG_COLOUR if nme > self.failure_threshold else INK)

    def serve(self, batch: Batch) -> Batch:
        """Return the predicted points in pixels of the original images."""
        return {"points": transform_points(self.predict(batch)["points"], batch["to_source"])}

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Run an export on a batch, and return its points in normalized coordinates."""
        width_and_height = tf.constant(self.schema.fixed_size[::-1], tf.float32)
        return {"points": super().predict_with_export(serve, batch)["points"] / width_and_height}

    def _get_image_sizes(self, batch: Batch) -> tf.Tensor:
        """Return the [batch, 1, 2] widths and heights that turn normalized coordinates to pixels.

        They are the frame's size in the original images' pixels, or in training in its own pixels.
        """
        frame_size = tf.constant([self.schema.fixed_size], tf.float32)
        return batch.get(FRAME_EXTENT, frame_size)[:, None, ::-1]

    def _compute_nme(self, predicted_points: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Return each example's mean distance to its true points, divided by a reference length.

        The reference is the distance between the eye corners, or else the diagonal of the true
        points' bounding box. Points are [batch, points, 2]. A missing one is NaN, and is left out.
        """
        true_points = batch["points"]
        image_sizes = self._get_image_sizes(batch)

        def compute_pixel_lengths(vectors: tf.Tensor) -> tf.Tensor:
            """Return the lengths of normalized x, y vectors, in pixels of each image."""
            in_pixels = vectors * image_sizes
            return tf.sqrt(tf.reduce_sum(tf.square(in_pixels), -1) + 1e-12)

        is_present = ~tf.math.is_nan(true_points)
        point_counts = tf.reduce_sum(tf.cast(is_present[..., 0], tf.float32), 1)
        reference = self._compute_reference_vectors(true_points, is_present, point_counts)

        # The NaNs are replaced before the subtraction, so that none reaches the gradient.
        offsets = predicted_points - tf.where(is_present, true_points, 0.0)
        distances = compute_pixel_lengths(tf.where(is_present, offsets, 0.0))
        mean_distances = tf.reduce_sum(distances, 1) / point_counts
        reference_lengths = compute_pixel_lengths(reference[:, None])[:, 0]
        return mean_distances / tf.maximum(reference_lengths, 1.0)

    def _compute_reference_vectors(
        self, true_points: tf.Tensor, is_present: tf.Tensor, point_counts: tf.Tensor
    ) -> tf.Tensor:
        """Return the [batch, 2] vectors whose lengths normalize the error.

        Each joins the eye corners if both are present. Otherwise it is the diagonal of the points'
        bounding box, or of the whole image if there is only one point.
        """
        top_left = tf.reduce_min(tf.where(is_present, true_points, np.inf), 1)
        bottom_right = tf.reduce_max(tf.where(is_present, true_points, -np.inf), 1)
        diagonal = bottom_right - top_left
        diagonal = tf.where(point_counts[:, None] > 1, diagonal, 1.0)

        eye_corners = self.eye_corners
        if not eye_corners and true_points.shape[1] == IBUG_POINT_COUNT:
            eye_corners = IBUG_EYE_CORNERS
        if not eye_corners:
            return diagonal

        between_eyes = true_points[:, eye_corners[0]] - true_points[:, eye_corners[1]]
        return tf.where(tf.math.is_nan(between_eyes), diagonal, between_eyes)
