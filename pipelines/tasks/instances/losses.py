"""The losses of instance segmentation, in which each pixel votes for its own object's box.

Maps are [batch, height, width, channels]. A pixel's `sides` are its distances to the left, top,
right and bottom edges of a box, in pixels. No shape here depends on the values in a tensor.
"""

import tensorflow as tf

from pipelines.core import Batch
from pipelines.core.fields.instances import reduce_by_number, take_by_number

INITIAL_DISTANCE = 8.0  # in pixels, for a logit of 0
MAX_SIDE_LOGIT = 6.0
FOREGROUND_WEIGHT = 2.0
BOX_WEIGHT = 1.5
QUALITY_WEIGHT = 0.5


def decode_sides(logits: tf.Tensor) -> tf.Tensor:
    """Convert the head's four outputs for each pixel to its sides."""
    return INITIAL_DISTANCE * tf.exp(tf.minimum(logits, MAX_SIDE_LOGIT))


def compute_losses(logits: Batch, batch: Batch) -> Batch:
    """Return the losses on whether a pixel is an object's, on its vote, and on its class.

    `quality` learns the IoU of a pixel's vote, so that the best votes and objects rank first.
    """
    numbers = batch["instances"][..., 0]
    labels = take_by_number(batch["box_labels"], numbers, -1)
    is_object = tf.cast(labels >= 0, tf.float32)
    is_known = tf.cast((labels >= 0) | (numbers == 0), tf.float32)  # The rest are crowds.

    foreground_logits = logits["foreground"][..., 0]
    cross_entropy = tf.nn.sigmoid_cross_entropy_with_logits(is_object, foreground_logits)
    foreground = tf.sigmoid(foreground_logits) * is_known
    # An object counts as much as its diameter, so that small ones are not lost among large ones.
    count = batch["box_labels"].shape[1]
    areas = reduce_by_number(tf.math.unsorted_segment_sum, is_object[..., None], numbers, count)
    weights = is_object * take_by_number(tf.math.rsqrt(tf.maximum(areas[..., 0], 1.0)), numbers, 0)

    dice = (2 * tf.reduce_sum(foreground * is_object) + 1) / (
        tf.reduce_sum(foreground + is_object) + 1
    )
    foreground_loss = _average(cross_entropy, is_known) + 1 - dice

    true_sides = _compute_true_sides(batch["boxes"], numbers)
    iou = _compute_iou(decode_sides(logits["sides"]), true_sides)
    # Unlike the IoU itself, its logarithm has a strong gradient for a vote that is far too small.
    box_loss = _average(-tf.math.log(iou + 1e-6), weights)
    quality_errors = tf.nn.sigmoid_cross_entropy_with_logits(
        tf.stop_gradient(iou), logits["quality"][..., 0]
    )

    class_logits = logits["class_probabilities"]
    targets = tf.one_hot(labels, class_logits.shape[-1])
    class_loss = _average(-tf.reduce_sum(targets * tf.nn.log_softmax(class_logits), -1), weights)
    total = FOREGROUND_WEIGHT * foreground_loss + BOX_WEIGHT * box_loss + class_loss
    return {
        "loss": total + QUALITY_WEIGHT * _average(quality_errors, weights),
        "foreground_loss": foreground_loss,
        "box_loss": box_loss,
        "class_loss": class_loss,
    }


def _average(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Return the weighted mean of the values, or 0 if no weight is positive."""
    return tf.math.divide_no_nan(tf.reduce_sum(values * weights), tf.reduce_sum(weights))


def _compute_true_sides(boxes: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """Return each pixel's sides to its object's normalized box. The background's mean nothing."""
    height, width = tf.unstack(tf.cast(tf.shape(numbers)[1:3], tf.float32))
    x, y = tf.meshgrid(tf.range(width) + 0.5, tf.range(height) + 0.5)
    signed_boxes = boxes * tf.stack([-width, -height, width, height])
    return tf.maximum(take_by_number(signed_boxes, numbers, 0) + tf.stack([x, y, -x, -y], -1), 0.5)


def _compute_iou(sides: tf.Tensor, true_sides: tf.Tensor) -> tf.Tensor:
    """Return the IoU of each pixel's two boxes, which both hold it."""

    def compute_area(distances: tf.Tensor) -> tf.Tensor:
        """Return the area of the box that has these sides."""
        left, top, right, bottom = tf.unstack(distances, 4, axis=-1)
        return (left + right) * (top + bottom)

    intersection = compute_area(tf.minimum(sides, true_sides))
    union = compute_area(sides) + compute_area(true_sides) - intersection
    return intersection / union
