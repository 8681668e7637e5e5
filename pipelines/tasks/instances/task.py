"""The instance segmentation task: each pixel votes for a box, and equal votes form an object."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from keras.initializers import Constant, RandomNormal
from pydantic import PositiveInt

from pipelines import output_types
from pipelines.core import Batch
from pipelines.data.annotations.instances import InstanceColumn
from pipelines.data.data import Data
from pipelines.io.outlines import Outlines
from pipelines.metrics.base import Scores
from pipelines.metrics.detection import MaskAveragePrecision, Pairing
from pipelines.models.backbones import BackboneOutputs
from pipelines.models.blocks import HEAD_PREFIX, conv_block
from pipelines.models.pyramid import (
    Enlarge,
    add_detail_level,
    add_missing_levels,
    decode_pyramid,
    run_with_padding,
)
from pipelines.pictures.examples import to_picture, unbatch
from pipelines.pictures.grid import Tile
from pipelines.pictures.outlines import draw_outlines
from pipelines.standalone.grouping import group_pixels
from pipelines.standalone.instances import join_objects
from pipelines.tasks.instances import losses, matching
from pipelines.tasks.objects import review
from pipelines.tasks.objects.task import ObjectTask, get_crowd_labels
from pipelines.transforms import Draw

INITIAL_FOREGROUND_LOGIT = -2.0  # An untrained network then finds nothing.
DETAIL_WIDTH = 16
COARSE_STRIDE = 8


@dataclass(kw_only=True)
class Instances(ObjectTask):
    """Predict a mask, a class and a score for each object, with a U-Net whose pixels vote."""

    needs = ("image", "instances", "boxes", "box_labels")
    output_type = output_types.InstancesOutput
    takes_any_size = True
    is_dense = True
    average_precision = MaskAveragePrecision
    outcomes = review.OUTCOMES

    decoder_width: PositiveInt = 24
    coarsest_stride: Literal[16, 32, 64] = 32

    def build_backbone(self, images: KerasTensor) -> BackboneOutputs:
        """Return the backbone's feature maps at several strides."""
        return self.model.build_pyramid(images, self.coarsest_stride)

    def build_head(self, features: BackboneOutputs) -> KerasTensor:
        """Build the decoder, and return the full-size logits that `_split_logits` names."""
        features = add_missing_levels(features, self.network_input, self.decoder_width)
        self.stride = max(map(int, features))  # The feature maps are keyed by their strides.
        if "2" not in features:
            features = add_detail_level(features, self.network_input, DETAIL_WIDTH, zoom=1)
        coarse_map, coarse_stride = decode_pyramid(features, self.decoder_width, COARSE_STRIDE)
        finer = {key: level for key, level in features.items() if int(key) < coarse_stride}
        finer[str(coarse_stride)] = coarse_map
        feature_map, stride = decode_pyramid(finer, self.decoder_width, finest_stride=2)
        feature_map = layers.Dropout(self.model.dropout)(feature_map)

        # Each pixel gets outputs of its own, as interpolation would blur where two objects touch.
        # The kernels must not start smaller, because Muon keeps their norms.
        geometry = layers.Conv2DTranspose(
            6,
            stride,
            stride,
            kernel_initializer=RandomNormal(stddev=0.2),
            bias_initializer=Constant([INITIAL_FOREGROUND_LOGIT, 0, 0, 0, 0, 0]),
            name="votes",
            dtype="float32",
        )(feature_map)
        # The edges of a large object are far away, so a coarse branch adds to every vote.
        hidden = conv_block(coarse_map, "coarse", coarse_map.shape[-1])
        coarse_votes = layers.Conv2D(
            6, 1, kernel_initializer=RandomNormal(stddev=0.1), name="coarse_votes", dtype="float32"
        )(hidden)
        geometry = layers.Add(dtype="float32")([geometry, Enlarge(coarse_stride)(coarse_votes)])
        classes = layers.Conv2D(
            len(self.class_names),
            1,
            kernel_initializer=RandomNormal(stddev=0.2),
            name=HEAD_PREFIX,
            dtype="float32",
        )(feature_map)
        return layers.Concatenate(dtype="float32")([geometry, Enlarge(stride)(classes)])

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """Return the losses on each pixel's foreground, box and class."""
        outputs = run_with_padding(self.network, batch["image"], self.stride, training=True)
        return losses.compute_losses(self._split_logits(outputs), batch)

    def predict(self, batch: Batch) -> Batch:
        """Return the maps from which `group_pixels` forms objects. An ensemble averages them."""
        outputs = run_with_padding(self._run_with_tta, batch["image"], self.stride, training=False)
        logits = self._split_logits(outputs)
        return {
            "foreground": tf.sigmoid(logits["foreground"]),
            "quality": tf.sigmoid(logits["quality"]),
            "sides": losses.decode_sides(logits["sides"]),
            "class_probabilities": tf.nn.softmax(logits["class_probabilities"]),
        }

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        """Return the maps, because objects are formed and matched on the host."""
        return outputs

    def load_truth(self, data: Data, row: int) -> Batch:
        """Return an example's objects as they were annotated: whole, and in the original's pixels.

        A user's own dataset has no outlines, so its objects are those of its `instances`.
        """
        column = data.table.annotations
        if isinstance(column, InstanceColumn):
            decoder = data.images.decoder
            size = decoder.read_size(decoder.open(data.table.get_input_file(row)))
            objects = column.load_boxes(row, size)
            outlines = column.read_outlines(row, size)
        else:
            objects = data.load(row)
            size = objects["instances"].shape[:2]
            outlines = Outlines.from_numbers(objects["instances"][..., 0])

        crowd_labels = get_crowd_labels(objects)
        labels = np.maximum(objects["box_labels"], crowd_labels)
        truths = np.column_stack([objects["boxes"].clip(0, 1), crowd_labels >= 0, labels])
        return {"true_size": size, "truths": truths.astype(np.float32), "outlines": outlines}

    def score_on_host(self, scores: Scores, truths: Iterable[Batch]) -> Scores:
        """Replace a batch's maps with its objects, matched to the true ones by their masks."""
        rows = [
            self._match(maps, truth)[1] for maps, truth in zip(unbatch(scores), truths, strict=True)
        ]
        identifiers = {name: values for name, values in scores.items() if values.ndim == 1}
        return identifiers | {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def add_whole_split_scores(self, scores: Scores, groups: np.ndarray) -> Scores:
        """Return the scores as they are. Defining this keeps them all, for tuning thresholds."""
        return scores

    def pair_objects(self, scores: Batch) -> list[Pairing]:
        """Pair one image's true masks with its predicted ones that pass their thresholds."""
        return matching.pair_masks(scores, self.thresholds)

    def picture(self, example: Batch, output: Batch) -> Tile:
        """Draw one image with its true outlines, beside the same image with the predicted ones."""
        predicted, scores = self._match(output, example)
        passes = predicted["scores"] >= self.thresholds[predicted["labels"]]
        numbers = predicted["instances"] * np.append(False, passes)[predicted["instances"]]

        image = to_picture(example["image"], self.schema)
        panels = (
            draw_outlines(image, example["instances"], example["box_labels"]),
            draw_outlines(image, numbers, predicted["labels"]),
        )
        pairings = self.pair_objects(scores)
        return review.draw_pairings(example, panels, [], pairings, self.class_names, False)

    def describe_postprocessing(self) -> dict[str, Any]:
        """Return each class's threshold, and whether images are resized before the network."""
        return {"thresholds": self.thresholds.tolist(), "resizes": bool(self.schema.longer_side)}

    def _match(self, maps: Batch, truth: Batch) -> tuple[Batch, Batch]:
        """Return one image's objects, as `predict` gives them with no threshold, and its scores."""
        predicted = join_objects(group_pixels(maps), maps["sides"].shape[:2], truth["true_size"])
        patches = truth["outlines"].iterate_patches()
        return predicted, matching.score_masks(predicted, truth["truths"], patches)

    def _split_logits(self, outputs: tf.Tensor) -> Batch:
        """Split the network's output into its four maps, by name."""
        names = "foreground", "quality", "sides", "class_probabilities"
        sizes = [1, 1, 4, self.network.output_shape[-1] - 6]
        return dict(zip(names, tf.split(outputs, sizes, axis=3), strict=True))

    def _run_with_tta(self, images: tf.Tensor, training: bool) -> tf.Tensor:
        """Return the logits, averaged with those of the flipped images if `tta` asks for that."""
        outputs = self.network(images, training=training)
        if not (self.tta and self.schema.may_mirror):
            return outputs
        flipped = tf.reverse(self.network(tf.reverse(images, [2]), training=training), [2])
        # Flipping swaps the distances to a box's left and right edges.
        order = [0, 1, 4, 3, 2, *range(5, self.network.output_shape[-1])]
        return (outputs + tf.gather(flipped, order, axis=3)) / 2
