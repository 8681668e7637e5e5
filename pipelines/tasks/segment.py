"""A class for each pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from PIL import Image
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from pipelines import output_types
from pipelines.core import Batch, Probability, UserError
from pipelines.core.fields.mask import Mask
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Metric, Scores
from pipelines.metrics.segmentation import segmentation_metrics
from pipelines.models.backbones import Outputs
from pipelines.models.blocks import HEAD
from pipelines.models.pyramid import Enlarge, at_any_size, decoded, with_detail
from pipelines.output_types.base import Serve
from pipelines.pictures.examples import legend_of, to_picture
from pipelines.pictures.grid import Tile, side_by_side, with_legend
from pipelines.pictures.overlays import layered
from pipelines.tasks.base import PredictFn
from pipelines.tasks.class_weights import Weights, weights_of
from pipelines.tasks.headed import HeadedTask, Views
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw
from pipelines.transforms.normalization import where_there

COUNTED = 256  # training patches, for the classes' shares
FALSE_ALARM = 0.5  # how bad one is, beside an object that was missed


@dataclass(kw_only=True)
class Segment(HeadedTask):
    needs = ("image", "mask")
    output_type = output_types.Masks
    takes_any_size = is_dense = True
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

    def __post_init__(self) -> None:
        self.background = self.schema.background
        if self.objective == "auto":
            self.objective = "val/miou" if self.background is None else "val/foreground_iou"
        super().__post_init__()

    def backbone_outputs(self, images: KerasTensor) -> Outputs:
        return self.model.pyramid(Enlarge(self.zoom)(images), self.coarsest_stride)

    def head(self, features: Outputs) -> KerasTensor:
        spec = self.schema.fields["mask"]
        if not spec.holds_ids or len(spec.classes) < 2:
            raise UserError("task=segment needs masks of ids, with two classes or more.")
        self.names, self.ignored = spec.classes, spec.fill
        self.stride = max(max(map(int, features)) // self.zoom, 1)
        if self.detail_width:
            features = with_detail(features, self.images, self.detail_width, self.zoom)
        x, stride = decoded(features, self.decoder_width, self.zoom)
        logits = layers.Conv2D(len(self.names), 1, name=HEAD)(layers.Dropout(self.model.dropout)(x))
        return Enlarge(stride // self.zoom)(logits)

    def adapt_to_data(self, pipeline: Pipeline) -> None:
        # Patches as training draws them: the centres alone would have other shares.
        ids = pipeline.first_examples("mask", COUNTED, augment=True)
        self.counts = np.bincount(ids[ids != self.ignored], minlength=len(self.names))
        self.weights = weights_of(self.class_weights, self.names, self.counts.tolist())

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        logits = at_any_size(self.network, batch["image"], self.stride, training=True)
        true = self._one_hot(batch["mask"])
        weighted = true * self.weights
        total = -tf.reduce_sum(weighted * tf.nn.log_softmax(logits))
        entropy = tf.math.divide_no_nan(total, tf.reduce_sum(weighted))
        if not self.dice:
            return {"loss": entropy}
        predicted = tf.nn.softmax(logits) * tf.reduce_sum(true, -1, keepdims=True)
        shared, both = (tf.reduce_sum(x, [0, 1, 2]) for x in (predicted * true, predicted + true))
        dice = 1 - tf.reduce_mean((2 * shared + 1) / (both + 1))
        return {"loss": entropy + self.dice * dice, "cross_entropy": entropy, "dice": dice}

    def predict(self, batch: Batch) -> Batch:
        return self.concluded(self.estimate(batch))

    def estimate(self, batch: Batch) -> Batch:
        logits = at_any_size(self._over_views, batch["image"], self.stride, training=False)
        # The ignored id is never an answer.
        return {
            "probabilities": tf.nn.softmax(logits - 1e9 * tf.one_hot(self.ignored, len(self.names)))
        }

    def concluded(self, estimate: Batch) -> Batch:
        scores, first = estimate["probabilities"], self.background or 0
        if self.threshold is not None:  # the background wins outright, or not at all
            is_foreground = 1 - scores[..., first : first + 1] >= self.threshold
            scores += tf.one_hot(first, len(self.names)) * tf.where(is_foreground, -2.0, 2.0)
        mask = {"mask": tf.expand_dims(tf.argmax(scores, -1, tf.int32), -1)}
        return mask | estimate if self.probabilities else mask

    def baselines(self) -> dict[str, PredictFn]:
        commonest = int(self.counts.argmax())
        return {"": lambda batch: {"mask": tf.zeros_like(batch["mask"]) + commonest}}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        count, classes = tf.shape(batch["mask"])[0], len(self.names)
        true, predicted = batch["mask"], outputs["mask"]
        first, is_counted = classes * tf.range(count)[:, None, None, None], true != self.ignored

        def pixels(ids: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
            places = tf.where(chosen & is_counted, first + ids, -1)
            sums = tf.math.unsorted_segment_sum(tf.ones_like(ids), places, count * classes)
            return tf.reshape(sums, [-1, classes])

        right, seen = pixels(true, true == predicted), pixels(true, is_counted)
        accuracy = tf.reduce_sum(right, 1) / tf.maximum(tf.reduce_sum(seen, 1), 1)
        wrong = tf.where(is_counted & (true != predicted), (first + true) * classes + predicted, -1)
        pairs = tf.math.unsorted_segment_sum(tf.ones_like(true), wrong, count * classes**2)
        commonest = tf.argmax(tf.reshape(pairs, [-1, classes**2]), 1, tf.int32)
        return {
            "confused": tf.stack([commonest // classes, commonest % classes], 1),
            "counts": tf.stack([right, seen, pixels(predicted, is_counted)], 1),
            "pixel_accuracy": accuracy,
        }

    def build_metrics(self) -> list[Metric]:
        return segmentation_metrics(self.schema)

    def mistakes(self, scores: Scores) -> Mistakes:
        """The truth and the answer are those of most of an image's wrong pixels."""
        is_wrong = scores["confused"][:, 0] != scores["confused"][:, 1]
        names = np.where(is_wrong[:, None], np.array(self.names, object)[scores["confused"]], "")
        confused = [[(true, found)] * (true != found) for true, found in names]
        truth, answer = names.T.tolist()
        if self.background is None:
            share = np.where(is_wrong, 1 - scores["pixel_accuracy"], 0).astype(np.float32)
            return Mistakes("the share of wrong pixels", share, truth, answer, confused)
        right, true, found = np.delete(scores["counts"], self.background, 2).swapaxes(0, 1)
        union = true + found - right
        lost = (union - right) / union.clip(1) * np.where(true, 1, FALSE_ALARM)
        worst = lost.max(axis=1).astype(np.float32)
        meaning = "1 - IoU of the worst class, halved for one that is not there"
        badness = [worst, (true - right).sum(axis=1), union.sum(axis=1)]
        return Mistakes(meaning, worst, truth, answer, confused, badness)

    def picture(self, example: Batch, output: Batch) -> Tile:
        image = to_picture(example["image"], self.schema)
        own, masks = Mask("mask", self.schema.fields["mask"]), [output["mask"], example["mask"]]
        drawn = (Image.fromarray(own.over(np.asarray(image), mask)) for mask in masks)
        panels = with_legend(side_by_side([image, *drawn]), legend_of(masks, self.schema))
        return Tile(panels, example.get("path", b"").decode().rpartition("/")[2])

    def overlays(self, shown: Sequence[tuple[Batch, Batch]]) -> dict[str, Image.Image]:
        images = [to_picture(example["image"], self.schema) for example, _ in shown]
        true, predicted = ([pair[side]["mask"] for pair in shown] for side in (0, 1))
        masks = {"predicted": predicted, "true": true}
        return {"masks": layered(images, masks, self.names, self.ignored)}

    def serve(self, batch: Batch) -> Batch:
        """Where the image has no data, the mask has the ignored id."""
        found = self.predict(batch)
        if self.schema.raster:
            found["mask"] = where_there(batch["images"], found["mask"], self.ignored)
        return found | {"mask": tf.cast(found["mask"], tf.uint8)}

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        return {"mask": tf.cast(super().predict_through(serve, batch)["mask"], tf.int32)}

    def _over_views(self, images: tf.Tensor, training: bool) -> tf.Tensor:
        """Test-time augmentation, on images that are already padded to the network's grid."""

        def both_sides(view: tf.Tensor) -> tf.Tensor:
            logits = self.network(view, training=training)
            if not (self.tta and self.schema.may_mirror):
                return logits
            mirrored = self.network(tf.reverse(view, [2]), training=training)
            return (logits + tf.reverse(mirrored, [2])) / 2

        if self.tta is not True or not (half := self.stride // 2):
            return both_sides(images)
        shifted = tf.pad(images, [[0, 0], [half, half], [half, half], [0, 0]], "REFLECT")
        return (both_sides(images) + both_sides(shifted)[:, half:-half, half:-half]) / 2

    def _one_hot(self, ids: tf.Tensor) -> tf.Tensor:
        """All zeros where a pixel is ignored."""
        return tf.one_hot(tf.where(ids == self.ignored, -1, ids)[..., 0], len(self.names))
