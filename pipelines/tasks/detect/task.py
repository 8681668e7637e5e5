"""The object detection task: an anchor-free detector with a single feature map."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from keras.initializers import Constant, RandomNormal
from pydantic import PositiveInt

from pipelines import output_types
from pipelines.core import Batch, Fraction, UserError
from pipelines.core.fields.boxes import compute_area
from pipelines.core.fields.points import transform_points
from pipelines.data.examples import REAL_BOX
from pipelines.metrics import detection as metrics
from pipelines.metrics.base import Scores
from pipelines.models.backbones import BackboneOutputs
from pipelines.models.blocks import HEAD_PREFIX, conv_block
from pipelines.models.pyramid import add_missing_levels, decode_pyramid, pad_to_stride
from pipelines.output_types.base import ServeFn
from pipelines.pictures.boxes import list_ground_truth_boxes
from pipelines.pictures.examples import to_picture
from pipelines.pictures.grid import Tile
from pipelines.standalone.boxes import BOTTOM_RIGHT, COORDINATES, LABEL, SCORE, TOP_LEFT
from pipelines.tasks.detect import cells
from pipelines.tasks.objects import review
from pipelines.tasks.objects.task import ObjectTask, get_crowd_labels
from pipelines.transforms import Draw

SCORE_AND_LABEL = slice(SCORE, LABEL + 1)
# Every cell's score starts this low, so that the first steps are not spent on the empty cells.
INITIAL_SCORE = 0.005
BOX_LOSS_WEIGHT = 2.0


@dataclass(kw_only=True)
class Detect(ObjectTask):
    """Predict a bounding box, a class and a score for each object, with an anchor-free detector."""

    needs = ("image", "boxes", "box_labels")
    output_type = output_types.BoxesOutput
    picture_title = "true, and predicted. Mistakes have captions"

    decoder_width: PositiveInt = 24
    finest_stride: Literal[4, 8, 16] = 8
    coarsest_stride: Literal[16, 32, 64] = 32
    nms_iou: Fraction = 0.5
    max_detections: PositiveInt = 300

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
        if self.schema.instances_field:
            raise UserError("task=detect takes dataset=image_boxes, which reads polygons as boxes.")
        features = add_missing_levels(features, self.network_input, self.decoder_width)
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
        is_crowd = get_crowd_labels(batch) >= 0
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

        crowd_labels = get_crowd_labels(batch)
        is_crowd = tf.cast(tf.stack([crowd_labels >= 0], -1), tf.float32)
        labels = tf.cast(tf.maximum(batch["box_labels"], crowd_labels)[..., None], tf.float32)
        truths = tf.concat([batch["boxes"], is_crowd, labels], -1)
        return {"detections": detections, "truths": truths}

    def add_whole_split_scores(self, scores: Scores, groups: np.ndarray) -> Scores:
        """Add which detections match a true box, which needs the whole split."""
        return metrics.add_match_outcomes(scores)

    def pair_objects(self, scores: Batch) -> list[metrics.Pairing]:
        """Pair one image's true boxes with its detections that pass their thresholds."""
        return list(metrics.pair_boxes(scores["detections"], scores["truths"], self.thresholds))

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image with its true boxes, beside the same image with its detections."""
        scores = self.score(_to_batch(example), _to_batch(output))
        pairings = self.pair_objects({name: np.asarray(rows[0]) for name, rows in scores.items()})
        image = to_picture(example["image"], self.schema)
        true_boxes = list_ground_truth_boxes(example, image.size)
        return review.draw_pairings(example, (image, image), true_boxes, pairings, self.class_names)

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
