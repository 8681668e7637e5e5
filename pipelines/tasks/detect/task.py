"""The object detection task: an anchor-free detector with a single feature map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from keras.initializers import Constant, RandomNormal
from PIL import Image
from pydantic import PositiveInt

from pipelines import output_types
from pipelines.core import Batch, Fraction, Probability
from pipelines.core.fields.boxes import NO_BOX, compute_area
from pipelines.core.fields.points import transform_points
from pipelines.data.examples import REAL_BOX
from pipelines.metrics import detection as metrics
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.object_counts import COUNT_METRICS, build_class_table, tune_thresholds
from pipelines.models.backbones import BackboneOutputs
from pipelines.models.blocks import HEAD_PREFIX, conv_block
from pipelines.models.pyramid import add_missing_levels, decode_pyramid, pad_to_stride
from pipelines.output_types.base import ServeFn
from pipelines.pictures.grid import Tile
from pipelines.standalone.boxes import BOTTOM_RIGHT, COORDINATES, LABEL, SCORE, TOP_LEFT
from pipelines.standalone.thresholds import list_thresholds
from pipelines.tasks.base import MAX_PER_CLASS_METRICS, PredictFn, TableRows
from pipelines.tasks.detect import cells, review
from pipelines.tasks.headed import HeadedTask, Views
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw

SCORE_AND_LABEL = slice(SCORE, LABEL + 1)
# Every cell's score starts this low, so that the first steps are not spent on the empty cells.
INITIAL_SCORE = 0.005
BOX_LOSS_WEIGHT = 2.0
DEFAULT_THRESHOLD = 0.3  # the score threshold until one is tuned on validation


@dataclass(kw_only=True)
class Detect(HeadedTask):
    """Predict a bounding box, a class and a score for each object, with an anchor-free detector."""

    needs = ("image", "boxes", "box_labels")
    output_type = output_types.BoxesOutput
    picture_title = "true, and predicted. Mistakes have captions"

    decoder_width: PositiveInt = 24
    finest_stride: Literal[4, 8, 16] = 8
    coarsest_stride: Literal[16, 32, 64] = 32
    threshold: Probability | dict[str, Probability] | None = None
    nms_iou: Fraction = 0.5
    max_detections: PositiveInt = 300
    tta: Views = False

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """The network's input shape, with any height and width."""
        return None, None, self.schema.channels

    @property
    def output_stride(self) -> int:
        """The number of input pixels from one output cell to the next."""
        return self.cell_size

    def build_backbone(self, images: KerasTensor) -> BackboneOutputs:
        """Return the backbone's feature maps at several strides."""
        return self.model.build_pyramid(images, self.coarsest_stride)

    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Build the decoder and the two branches, and return [batch, height, width, classes + 4].

        Each cell has its class logits first, and then the four outputs that encode its box.
        """
        features = add_missing_levels(features, self.network_input, self.decoder_width)
        self.class_names = self.schema.output_names
        list_thresholds(self.threshold, self.class_names)  # This rejects an unknown class early.
        self.stride = max(map(int, features))  # The feature maps are keyed by their strides.
        feature_map, self.cell_size = decode_pyramid(
            features, self.decoder_width, self.finest_stride
        )

        height, width = self.schema.fixed_size
        self.grid_size = math.ceil(height / self.cell_size), math.ceil(width / self.cell_size)
        # A box in normalized coordinates is multiplied by this to be in units of cells.
        self.frame_in_cells = np.array([width, height, width, height], np.float32) / self.cell_size

        def build_branch(name: str, output_name: str, channels: int, bias: float) -> KerasTensor:
            """Add a convolution block and a 1x1 output layer, for the scores or for the boxes."""
            dropout = layers.Dropout(self.model.dropout)
            hidden = dropout(conv_block(feature_map, name, feature_map.shape[-1]))
            output_layer = layers.Conv2D(
                channels,
                1,
                # The kernel must not start smaller, because Muon keeps its norm.
                kernel_initializer=RandomNormal(stddev=0.07),
                bias_initializer=Constant(bias),
                name=output_name,
                dtype="float32",
            )
            return output_layer(hidden)

        class_logits = build_branch(
            "classes", HEAD_PREFIX, len(self.class_names), math.log(INITIAL_SCORE)
        )
        concatenate = layers.Concatenate(dtype="float32")
        box_logits = build_branch("boxes", "sides", 4, 0)
        return concatenate([class_logits, box_logits])

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the quality focal loss on the classes, and the generalized IoU loss on the boxes.

        A cell's score learns how well its box fits, so that the best boxes rank first.
        """
        logits, boxes = self._predict_cells(batch["image"], training=True)
        true_boxes = batch["boxes"] * self.frame_in_cells
        true_labels = batch["box_labels"]
        scores = tf.sigmoid(logits)

        box_indices, target_scores, weights = cells.assign_targets(
            tf.stop_gradient(scores),
            tf.stop_gradient(boxes),
            true_boxes,
            true_labels,
            self.grid_size,
        )
        assigned_labels = tf.gather(true_labels, box_indices, batch_dims=1)
        class_targets = tf.one_hot(assigned_labels, len(self.class_names))
        class_targets *= target_scores[..., None]

        # A score that is already near its target counts for little (Li et al., 2020).
        cross_entropy = tf.nn.sigmoid_cross_entropy_with_logits(class_targets, logits)
        focal_loss = cross_entropy * (scores - class_targets) ** 2
        focal_loss *= tf.where(class_targets > 0, weights[..., None], 1.0)

        # A cell in a crowd is not trained as background.
        is_crowd = _get_crowd_labels(batch) >= 0
        is_in_crowd = cells.find_covered_cells(true_boxes, is_crowd, self.grid_size)
        is_ignored = is_in_crowd & (target_scores <= 0)

        assigned_boxes = tf.gather(true_boxes, box_indices, batch_dims=1)
        giou_loss = 1 - cells.compute_generalized_iou(boxes, assigned_boxes)

        normalizer = tf.maximum(tf.reduce_sum(target_scores), 1.0)
        class_loss = tf.reduce_sum(tf.where(is_ignored[..., None], 0.0, focal_loss)) / normalizer
        box_loss = tf.reduce_sum(weights * target_scores * giou_loss) / normalizer
        return {
            "loss": class_loss + BOX_LOSS_WEIGHT * box_loss,
            "class_loss": class_loss,
            "box_loss": box_loss,
        }

    def predict(self, batch: Batch) -> Batch:
        """Return each image's detections after non-maximum suppression."""
        return self.postprocess(self.estimate(batch))

    def estimate(self, batch: Batch) -> Batch:
        """Return each cell's class scores, and its box in normalized coordinates."""
        logits, boxes = self._predict_cells(batch["image"], training=False)
        return {"scores": tf.sigmoid(logits), "boxes": boxes / self.frame_in_cells}

    def postprocess(self, estimate: Batch) -> Batch:
        """Apply NMS to the cells' scores and boxes, and return [batch, count, 6] `detections`."""
        scores = tf.reshape(estimate["scores"], [-1, *self.grid_size, len(self.class_names)])
        detections = cells.non_max_suppression(
            scores, estimate["boxes"], self.max_detections, self.nms_iou
        )
        return {"detections": detections}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return the `detections`, clipped to each image, and the ground truth as `truths`.

        Both are [batch, count, 6]. A row of `truths` is a box, whether it is a crowd, and a label.
        """
        # The part of the frame that is not padding is given as top, left, bottom, right.
        right_and_bottom = batch[REAL_BOX][:, :1:-1] / self.schema.fixed_size[::-1]
        detections = _clip_to_image(outputs["detections"], right_and_bottom[:, None])

        crowd_labels = _get_crowd_labels(batch)
        is_crowd = tf.cast(tf.stack([crowd_labels >= 0], -1), tf.float32)
        labels = tf.cast(tf.maximum(batch["box_labels"], crowd_labels)[..., None], tf.float32)
        truths = tf.concat([batch["boxes"], is_crowd, labels], -1)
        return {"detections": detections, "truths": truths}

    def add_whole_split_scores(self, scores: Scores, groups: np.ndarray) -> Scores:
        """Add which detections match a true box, which needs the whole split."""
        return metrics.add_match_outcomes(scores)

    def build_metrics(self) -> list[Metric]:
        """Return mean average precision, and each class's metrics unless there are too many."""
        if len(self.class_names) > MAX_PER_CLASS_METRICS:
            return [metrics.BoxAveragePrecision()]
        by_class = [metric(self.class_names, self.thresholds) for metric in COUNT_METRICS]
        return [metrics.BoxAveragePrecision(self.class_names), *by_class]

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
        """Rank the images by their most confident false, missed or mislabelled box."""
        return review.rank_detection_mistakes(scores, self.class_names, self.thresholds)

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image with its true boxes, beside the same image with its detections."""
        scores = self.score(_to_batch(example), _to_batch(output))
        detections = np.asarray(scores["detections"][0])
        truths = np.asarray(scores["truths"][0])
        return review.draw_detections(example, self.schema, detections, truths, self.thresholds)

    def draw_charts(self, scores: Scores) -> dict[str, Image.Image]:
        """Draw the precision-recall curve, the confusion matrix and each class's AP."""
        return review.draw_detection_charts(scores, self.class_names, self.thresholds)

    def build_tables(self, scores: Scores) -> dict[str, TableRows]:
        """Return the tables of correct and wrong boxes, for each image and for each class."""
        return {
            "predictions": review.build_outcome_table(scores, self.thresholds),
            "classes": build_class_table(scores, self.class_names, self.thresholds),
        }

    def add_classes(self, names: Sequence[str]) -> PredictFn:
        """Add classes to score. The outputs hold class indices, so they need no change."""
        self.class_names = (*self.class_names, *names)
        return lambda outputs: outputs

    def serve(self, batch: Batch) -> Batch:
        """Return the `boxes`, `scores` and `labels` that pass the threshold, in image pixels.

        `candidates` is [batch, max_detections, 6], and also has the detections under the threshold.
        """
        detections = self.predict(batch)["detections"]

        # A small frame has fewer (cell, class) pairs than `max_detections`. The padding gives its
        # export the same output shapes as any other.
        missing_rows = self.max_detections - math.prod(self.grid_size) * len(self.class_names)
        if missing_rows > 0:
            detections = tf.pad(detections, [[0, 0], [0, missing_rows], [0, 0]])

        height, width = tf.unstack(batch["source_size"], 2, axis=1)
        width_and_height = tf.stack([width, height], 1)[:, None]
        top_left = transform_points(detections[..., TOP_LEFT], batch["to_source"])
        bottom_right = transform_points(detections[..., BOTTOM_RIGHT], batch["to_source"])
        in_pixels = tf.concat([top_left, bottom_right, detections[..., SCORE_AND_LABEL]], -1)
        candidates = _clip_to_image(in_pixels, width_and_height)

        label_indices = tf.cast(tf.maximum(candidates[..., LABEL], 0.0), tf.int32)
        thresholds = tf.gather(self.thresholds, label_indices)
        passed = cells.keep_detections(candidates, candidates[..., SCORE] >= thresholds)
        labels = tf.cast(passed[..., LABEL], tf.int32)
        return {
            "boxes": passed[..., COORDINATES],
            "scores": passed[..., SCORE],
            "labels": labels,
            "candidates": candidates,
        }

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Run an export on a batch, and return its detections in normalized coordinates."""
        # The box is converted from pixels to normalized coordinates. The score and label stay.
        scale = np.append(self.frame_in_cells * self.cell_size, np.ones(2, np.float32))
        return {"detections": super().predict_with_export(serve, batch)["candidates"] / scale}

    def _predict_cells(self, images: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Return [batch, cells, classes] logits, and [batch, cells, 4] boxes in units of cells."""
        class_count = len(self.class_names)
        images = pad_to_stride(images, self.stride)
        outputs = self.network(images, training=training)

        if self.tta and self.schema.may_mirror and not training:
            flipped = tf.reverse(self.network(tf.reverse(images, [2]), training=False), [2])
            # Flipping swaps the distances to a box's left and right edges.
            logits, left, top, right, bottom = tf.split(flipped, [class_count, 1, 1, 1, 1], 3)
            outputs = (outputs + tf.concat([logits, right, top, left, bottom], 3)) / 2

        grid_height, grid_width = self.grid_size
        outputs = outputs[:, :grid_height, :grid_width]
        per_cell = tf.reshape(outputs, [-1, grid_height * grid_width, class_count + 4])
        class_logits = per_cell[..., :-4]
        box_logits = per_cell[..., -4:]
        return class_logits, cells.decode_boxes(box_logits, self.grid_size)


def _get_crowd_labels(batch: Batch) -> tf.Tensor:
    """Return [batch, boxes] labels for the crowd boxes, with -1 for every other box.

    A user's dataset need not have the field `crowd_labels`, and then no box is a crowd.
    """
    if "crowd_labels" in batch:
        return batch["crowd_labels"]
    return 0 * batch["box_labels"] + NO_BOX


def _to_batch(example: Batch) -> Batch:
    """Convert one example's arrays to a batch of one, leaving out its path."""
    return {name: value[None] for name, value in example.items() if name != "path"}


def _clip_to_image(detections: tf.Tensor, right_and_bottom: tf.Tensor) -> tf.Tensor:
    """Clip [batch, count, 6] detections to an image that reaches from 0 to this x and y.

    A detection that is outside the image, or has a score of 0, is replaced by padding.
    """
    top_left = tf.minimum(tf.nn.relu(detections[..., TOP_LEFT]), right_and_bottom)
    bottom_right = tf.minimum(tf.nn.relu(detections[..., BOTTOM_RIGHT]), right_and_bottom)
    clipped = tf.concat([top_left, bottom_right, detections[..., SCORE_AND_LABEL]], -1)
    return cells.keep_detections(clipped, (compute_area(clipped) > 0) & (clipped[..., SCORE] > 0))
