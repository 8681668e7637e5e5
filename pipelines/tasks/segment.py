"""The semantic segmentation task, which predicts a class for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from PIL import Image
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from pipelines import output_types
from pipelines.core import Batch, Probability, UserError
from pipelines.core.fields.mask import MaskField
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.segmentation import build_segmentation_metrics
from pipelines.models.backbones import BackboneOutputs
from pipelines.models.blocks import HEAD_PREFIX
from pipelines.models.pyramid import Enlarge, add_detail_level, decode_pyramid, run_with_padding
from pipelines.output_types.base import ServeFn
from pipelines.pictures.examples import build_mask_legend, get_file_name, to_picture
from pipelines.pictures.grid import Tile, add_legend, join_side_by_side
from pipelines.pictures.overlays import build_mask_overlay
from pipelines.tasks.base import PredictFn
from pipelines.tasks.class_weights import Weights, compute_class_weights
from pipelines.tasks.headed import HeadedTask, Views
from pipelines.tasks.mistakes import Mistakes, list_confused_pairs
from pipelines.transforms import Draw
from pipelines.transforms.normalization import ignore_missing_pixels

CLASS_COUNT_PATCHES = 256  # how many training patches the classes' pixels are counted in
# When mistakes are ranked, a predicted class that is not in the image counts this much, and a
# missed class counts 1.
FALSE_POSITIVE_WEIGHT = 0.5


@dataclass(kw_only=True)
class Segment(HeadedTask):
    """Predict a class for each pixel with a U-Net, trained with cross-entropy and a Dice loss."""

    needs = ("image", "mask")
    output_type = output_types.MasksOutput
    takes_any_size = True
    is_dense = True
    picture_title = "image, predicted, true"

    decoder_width: PositiveInt = 16
    coarsest_stride: Literal[8, 16, 32, 64] = 32
    zoom: Literal[1, 2, 4] = 1
    detail_width: NonNegativeInt = 0
    dice: NonNegativeFloat = 1.0
    class_weights: Weights | None = None
    tta: Views = False
    threshold: Probability | None = None
    probabilities: bool = False
    is_serving = False  # Validation needs no probabilities, and saves their memory.

    def __post_init__(self) -> None:
        """Choose the objective if it is `auto`, and build the network."""
        self.background_index = self.schema.background_id
        if self.objective == "auto":
            self.objective = "val/miou" if self.background_index is None else "val/foreground_iou"
        super().__post_init__()

    def build_backbone(self, images: KerasTensor) -> BackboneOutputs:
        """Enlarge the images by `zoom`, and return the backbone's feature maps."""
        return self.model.build_pyramid(Enlarge(self.zoom)(images), self.coarsest_stride)

    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Build the decoder, and return full-size [batch, height, width, classes] logits."""
        spec = self.schema.fields["mask"]
        if not spec.holds_ids or len(spec.classes) < 2:
            raise UserError("task=segment needs masks of class indices, with two classes or more.")
        self.class_names = spec.classes
        self.ignore_index = spec.fill

        coarsest_stride = max(map(int, features))  # The feature maps are keyed by their strides.
        self.stride = max(coarsest_stride // self.zoom, 1)
        if self.detail_width:
            features = add_detail_level(features, self.network_input, self.detail_width, self.zoom)
        feature_map, feature_stride = decode_pyramid(features, self.decoder_width, self.zoom)

        classifier = layers.Conv2D(len(self.class_names), 1, name=HEAD_PREFIX)
        logits = classifier(layers.Dropout(self.model.dropout)(feature_map))
        return Enlarge(feature_stride // self.zoom)(logits)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        """Count each class's pixels in some training patches, and compute the class weights."""
        # Patches are sampled as in training, as centre crops would have other class frequencies.
        masks = pipeline.load_first_examples("mask", CLASS_COUNT_PATCHES, augment=True)
        labels = masks[masks != self.ignore_index]
        self.pixel_counts = np.bincount(labels, minlength=len(self.class_names))
        self.weights = compute_class_weights(
            self.class_weights, self.class_names, self.pixel_counts.tolist()
        )

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the class-weighted cross-entropy plus any Dice loss, over the valid pixels."""
        logits = run_with_padding(self.network, batch["image"], self.stride, training=True)
        targets = self._to_one_hot(batch["mask"])
        weighted_targets = targets * self.weights
        total = -tf.reduce_sum(weighted_targets * tf.nn.log_softmax(logits))
        cross_entropy = tf.math.divide_no_nan(total, tf.reduce_sum(weighted_targets))
        if not self.dice:
            return {"loss": cross_entropy}

        dice_loss = _compute_dice_loss(logits, targets)
        return {
            "loss": cross_entropy + self.dice * dice_loss,
            "cross_entropy": cross_entropy,
            "dice": dice_loss,
        }

    def predict(self, batch: Batch) -> Batch:
        """Return the predicted mask of each image."""
        return self.postprocess(self.estimate(batch))

    def estimate(self, batch: Batch) -> Batch:
        """Return each pixel's class probabilities. The ignored class is never predicted."""
        logits = run_with_padding(
            self._predict_with_tta, batch["image"], self.stride, training=False
        )
        # The ignore index may be one of the classes' indices, and must never be predicted.
        logits = logits - 1e9 * tf.one_hot(self.ignore_index, len(self.class_names))
        return {"probabilities": tf.nn.softmax(logits)}

    def postprocess(self, estimate: Batch) -> Batch:
        """Return the `mask` of each pixel's best class, and `probabilities` when serving."""
        scores = estimate["probabilities"]
        if self.threshold is not None:
            # The threshold alone decides between background and foreground. A change of 2 makes the
            # background's score the lowest or the highest of all.
            background = self.background_index or 0
            is_foreground = 1 - scores[..., background : background + 1] >= self.threshold
            background_one_hot = tf.one_hot(background, len(self.class_names))
            scores += background_one_hot * tf.where(is_foreground, -2.0, 2.0)

        outputs = {"mask": tf.expand_dims(tf.argmax(scores, -1, tf.int32), -1)}
        if self.is_serving:
            return outputs | estimate
        return outputs

    def baselines(self) -> dict[str, PredictFn]:
        """Return a baseline that predicts the most common class for every pixel."""
        most_common_class = int(self.pixel_counts.argmax())
        return {"": lambda batch: {"mask": tf.zeros_like(batch["mask"]) + most_common_class}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return each image's pixel counts, its pixel accuracy and its most confused classes.

        `counts` is [batch, 3, classes]: each class's correct, true and predicted pixels. `confused`
        is [batch, 2]: the true and the predicted class that the most wrong pixels have.
        """
        targets = batch["mask"]
        predictions = outputs["mask"]
        class_count = len(self.class_names)
        is_valid = targets != self.ignore_index

        is_correct = (targets == predictions) & is_valid
        correct_counts = _count_per_image(targets, is_correct, class_count)
        true_counts = _count_per_image(targets, is_valid, class_count)
        predicted_counts = _count_per_image(predictions, is_valid, class_count)
        accuracy = tf.reduce_sum(correct_counts, 1) / tf.maximum(tf.reduce_sum(true_counts, 1), 1)

        is_wrong = is_valid & (targets != predictions)
        pair_indices = targets * class_count + predictions
        pair_counts = _count_per_image(pair_indices, is_wrong, class_count**2)
        worst_pair = tf.argmax(pair_counts, 1, tf.int32)
        return {
            "confused": tf.stack([worst_pair // class_count, worst_pair % class_count], 1),
            "counts": tf.stack([correct_counts, true_counts, predicted_counts], 1),
            "pixel_accuracy": accuracy,
        }

    def build_metrics(self) -> list[Metric]:
        """Return IoU, Dice and pixel accuracy metrics for the schema's classes."""
        return build_segmentation_metrics(self.schema)

    def rank_mistakes(self, scores: Scores) -> Mistakes:
        """Rank the images by their wrong pixels, or with a background, by their worst class's IoU.

        An image's target and prediction are the pair of classes that the most wrong pixels have.
        """
        is_wrong = scores["confused"][:, 0] != scores["confused"][:, 1]
        pair_names = np.array(self.class_names, object)[scores["confused"]]
        targets, predictions = np.where(is_wrong[:, None], pair_names, "").T.tolist()
        confused_pairs = list_confused_pairs(targets, predictions)

        if self.background_index is None:
            error_rates = np.where(is_wrong, 1 - scores["pixel_accuracy"], 0).astype(np.float32)
            description = "the fraction of wrong pixels"
            return Mistakes(description, error_rates, targets, predictions, confused_pairs)

        foreground_counts = np.delete(scores["counts"], self.background_index, 2)
        correct_counts, true_counts, predicted_counts = foreground_counts.swapaxes(0, 1)
        unions = true_counts + predicted_counts - correct_counts
        iou_losses = (unions - correct_counts) / unions.clip(1)
        iou_losses = iou_losses * np.where(true_counts, 1, FALSE_POSITIVE_WEIGHT)
        worst_loss = iou_losses.max(axis=1).astype(np.float32)
        missed_pixels = (true_counts - correct_counts).sum(axis=1)
        return Mistakes(
            "1 - IoU of the worst class, halved for a class that is not in the true mask",
            worst_loss,
            targets,
            predictions,
            confused_pairs,
            sort_keys=[worst_loss, missed_pixels, unions.sum(axis=1)],
        )

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image beside its predicted mask and its true mask."""
        image = to_picture(example["image"], self.schema)
        mask_field = MaskField("mask", self.schema.fields["mask"])
        masks = [output["mask"], example["mask"]]
        overlays = [
            Image.fromarray(mask_field.draw_overlay(np.asarray(image), mask)) for mask in masks
        ]

        panels = join_side_by_side([image, *overlays])
        legend = build_mask_legend(masks, self.schema)
        return Tile(add_legend(panels, legend), get_file_name(example))

    def draw_overlays(self, examples: Sequence[tuple[Batch, Batch]]) -> dict[str, Image.Image]:
        """Return the images with their predicted and true masks, for W&B's mask viewer."""
        images = [to_picture(example["image"], self.schema) for example, _ in examples]
        masks = {
            "predicted": [output["mask"] for _, output in examples],
            "true": [example["mask"] for example, _ in examples],
        }
        return {"masks": build_mask_overlay(images, masks, self.class_names, self.ignore_index)}

    def prepare_to_serve(self) -> None:
        """Make `serve` give probabilities too, so that a threshold can be chosen for each image."""
        self.is_serving = True

    @property
    def thresholds(self) -> np.ndarray:
        """task.threshold, if that is set. Without one, each pixel gets its likeliest class."""
        return np.array([] if self.threshold is None else [self.threshold], np.float32)

    def describe_postprocessing(self) -> dict[str, Any]:
        """Return what a threshold needs, and whether a prediction keeps its probabilities."""
        return {
            "background": self.background_index or 0,
            "ignored": self.ignore_index,
            "probabilities": self.probabilities,
        }

    def add_classes(self, names: Sequence[str]) -> PredictFn:
        """Add classes to score. The outputs hold class indices, so they need no change."""
        self.class_names = (*self.class_names, *names)
        return lambda outputs: outputs

    def serve(self, batch: Batch) -> Batch:
        """Return a uint8 `mask`, which has the ignore index wherever a raster has no data."""
        outputs = self.predict(batch)
        mask = outputs["mask"]
        if self.schema.raster:
            mask = ignore_missing_pixels(batch["images"], mask, self.ignore_index)
        return outputs | {"mask": tf.cast(mask, tf.uint8)}

    def predict_with_export(self, serve: ServeFn, batch: Batch) -> Batch:
        """Run an export on a batch, and return its masks as int32."""
        return {"mask": tf.cast(super().predict_with_export(serve, batch)["mask"], tf.int32)}

    def _predict_with_tta(self, images: tf.Tensor, training: bool) -> tf.Tensor:
        """Return the logits, averaged over `tta`'s views of images already padded to the stride."""

        def average_with_flip(view: tf.Tensor) -> tf.Tensor:
            """Return the logits, averaged with those of the flipped images if that is allowed."""
            logits = self.network(view, training=training)
            if not (self.tta and self.schema.may_mirror):
                return logits
            flipped_logits = self.network(tf.reverse(view, [2]), training=training)
            return (logits + tf.reverse(flipped_logits, [2])) / 2

        shift = self.stride // 2
        if self.tta is not True or shift == 0:
            return average_with_flip(images)

        shifted = tf.pad(images, [[0, 0], [shift, shift], [shift, shift], [0, 0]], "REFLECT")
        unshifted_logits = average_with_flip(images)
        shifted_logits = average_with_flip(shifted)[:, shift:-shift, shift:-shift]
        return (unshifted_logits + shifted_logits) / 2

    def _to_one_hot(self, masks: tf.Tensor) -> tf.Tensor:
        """Convert [batch, height, width, 1] masks to one-hot vectors, all 0 for ignored pixels."""
        labels = tf.where(masks == self.ignore_index, -1, masks)[..., 0]
        return tf.one_hot(labels, len(self.class_names))


def _compute_dice_loss(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Return the soft Dice loss over a whole batch, averaged over the classes.

    Both are [batch, height, width, classes]. A pixel whose one-hot target is all 0 is ignored.
    """
    probabilities = tf.nn.softmax(logits) * tf.reduce_sum(targets, -1, keepdims=True)
    products = probabilities * targets
    sums = probabilities + targets
    intersections = tf.reduce_sum(products, [0, 1, 2])
    totals = tf.reduce_sum(sums, [0, 1, 2])
    return 1 - tf.reduce_mean((2 * intersections + 1) / (totals + 1))


def _count_per_image(values: tf.Tensor, is_counted: tf.Tensor, bin_count: int) -> tf.Tensor:
    """Return [batch, bin_count] histograms of the counted [batch, height, width, 1] integers."""
    batch_size = tf.shape(values)[0]
    image_offsets = bin_count * tf.range(batch_size)[:, None, None, None]
    bins = tf.where(is_counted, image_offsets + values, -1)  # A negative bin is dropped.
    counts = tf.math.unsorted_segment_sum(tf.ones_like(values), bins, batch_size * bin_count)
    return tf.reshape(counts, [-1, bin_count])
