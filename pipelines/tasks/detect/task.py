"""Boxes around objects, by one map of cells with no anchors."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers
from keras.initializers import Constant, RandomNormal
from PIL import Image
from pydantic import Field, PositiveInt

from pipelines import output_types
from pipelines.core import Batch, Fraction
from pipelines.core.fields.boxes import NO_BOX, area
from pipelines.core.fields.points import mapped
from pipelines.data.examples import BOX
from pipelines.metrics import detection as metrics
from pipelines.metrics.base import Metric, Scores
from pipelines.models.backbones import Outputs
from pipelines.models.blocks import HEAD, conv_block
from pipelines.models.pyramid import completed, decoded, padded_for
from pipelines.output_types.base import Serve
from pipelines.pictures.grid import Tile
from pipelines.tasks.base import Table
from pipelines.tasks.classify import MOST_CLASS_METRICS
from pipelines.tasks.detect import cells, review
from pipelines.tasks.headed import HeadedTask, Views
from pipelines.tasks.mistakes import Mistakes
from pipelines.transforms import Draw

PRIOR = 0.005  # each cell's first score, so that the empty ones cost no first steps
BOX_WEIGHT = 2.0
UNTUNED = 0.3


@dataclass(kw_only=True)
class Detect(HeadedTask):
    needs = ("image", "boxes", "box_labels")
    output_type = output_types.Boxes
    picture_title = "true, and predicted. Mistakes have captions"

    decoder_width: PositiveInt = 24
    finest_stride: Literal[4, 8, 16] = 8
    coarsest_stride: Literal[16, 32, 64] = 32
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    nms_iou: Fraction = 0.5
    max_detections: PositiveInt = 300
    tta: Views = False

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return None, None, self.schema.channels

    @property
    def output_stride(self) -> int:
        return self.cell

    def backbone_outputs(self, images: KerasTensor) -> Outputs:
        return self.model.pyramid(images, self.coarsest_stride)

    def head(self, features: Outputs) -> KerasTensor:
        features = completed(features, self.images, self.decoder_width)
        self.names, self.stride = self.schema.output_names, max(map(int, features))
        x, self.cell = decoded(features, self.decoder_width, self.finest_stride)
        height, width = (math.ceil(side / self.cell) for side in self.schema.fixed_size)
        self.grid = height, width
        self.extent = np.tile(self.schema.fixed_size[::-1], 2).astype(np.float32) / self.cell

        def branch(name: str, last: str, count: int, bias: float) -> KerasTensor:
            own = layers.Dropout(self.model.dropout)(conv_block(x, name, x.shape[-1]))
            return layers.Conv2D(
                count,
                1,
                kernel_initializer=RandomNormal(stddev=0.07),  # no less, as Muon keeps its norm
                bias_initializer=Constant(bias),
                name=last,
                dtype="float32",
            )(own)

        classes = branch("classes", HEAD, len(self.names), math.log(PRIOR))
        return layers.Concatenate(dtype="float32")([classes, branch("boxes", "sides", 4, 0)])

    def losses(self, batch: Batch, draw: Draw) -> Batch:
        """A cell's score learns how well its box fits, so that the best boxes rank first."""
        logits, boxes = self._cells(batch["image"], training=True)
        true, labels, scores = batch["boxes"] * self.extent, batch["box_labels"], tf.sigmoid(logits)
        guesses = map(tf.stop_gradient, (scores, boxes))
        owners, quality, weight = cells.assigned(*guesses, true, labels, self.grid)
        target = tf.one_hot(tf.gather(labels, owners, batch_dims=1), len(self.names))
        target *= quality[..., None]
        # Li et al., 2020: what is nearly right already counts for little.
        entropy = tf.nn.sigmoid_cross_entropy_with_logits(target, logits) * (scores - target) ** 2
        entropy *= tf.where(target > 0, weight[..., None], 1.0)
        is_crowded = cells.covered(true, _crowds(batch) >= 0, self.grid) & (quality <= 0)
        misfit = 1 - cells.generalized_iou(boxes, tf.gather(true, owners, batch_dims=1))
        total = tf.maximum(tf.reduce_sum(quality), 1.0)
        classes = tf.reduce_sum(tf.where(is_crowded[..., None], 0.0, entropy)) / total
        box = tf.reduce_sum(weight * quality * misfit) / total
        return {"loss": classes + BOX_WEIGHT * box, "class_loss": classes, "box_loss": box}

    def predict(self, batch: Batch) -> Batch:
        return self.concluded(self.estimate(batch))

    def estimate(self, batch: Batch) -> Batch:
        logits, boxes = self._cells(batch["image"], training=False)
        return {"scores": tf.sigmoid(logits), "boxes": boxes / self.extent}

    def concluded(self, estimate: Batch) -> Batch:
        scores = tf.reshape(estimate["scores"], [-1, *self.grid, len(self.names)])
        how = self.max_detections, self.nms_iou
        return {"detections": cells.suppressed(scores, estimate["boxes"], *how)}

    def score(self, batch: Batch, outputs: Batch) -> Batch:
        ends = batch[BOX][:, :1:-1] / self.schema.fixed_size[::-1]
        labels = (
            tf.stack([_crowds(batch) >= 0], -1),
            tf.maximum(batch["box_labels"], _crowds(batch))[..., None],
        )
        truths = tf.concat([batch["boxes"], *(tf.cast(each, tf.float32) for each in labels)], -1)
        return {"detections": _within(outputs["detections"], ends[:, None]), "truths": truths}

    def decided(self, scores: Scores, groups: np.ndarray) -> Scores:
        return metrics.judged(scores)

    def build_metrics(self) -> list[Metric]:
        return [metrics.BoxAveragePrecision(self.names * (len(self.names) <= MOST_CLASS_METRICS))]

    def tune(self, scores: Scores) -> None:
        self.tuned = {"threshold": metrics.best_threshold(scores)}

    @property
    def least_score(self) -> float:
        return float(
            self.tuned.get("threshold", UNTUNED) if self.threshold is None else self.threshold
        )

    def mistakes(self, scores: Scores) -> Mistakes:
        return review.mistakes(scores, self.names, self.least_score)

    def picture(self, example: Batch, output: Batch) -> Tile:
        one, answer = (
            {k: v[None] for k, v in each.items() if k != "path"} for each in (example, output)
        )
        found, true = (np.asarray(each[0]) for each in self.score(one, answer).values())
        return review.picture(example, self.schema, found, true, self.least_score)

    def charts(self, scores: Scores) -> dict[str, Image.Image]:
        return review.charts_of(scores, self.names, self.least_score)

    def tables(self, scores: Scores) -> dict[str, Table]:
        return {"predictions": review.table(scores, self.names, self.least_score)}

    def serve(self, batch: Batch) -> Batch:
        """In each image's pixels. `candidates` has those under the threshold too."""
        found, sides = self.predict(batch)["detections"], tf.shape(batch["images"])
        # A small frame has fewer cells than that, and an export's shape is to be the same.
        if missing := self.max_detections - min(
            self.max_detections, math.prod(self.grid) * len(self.names)
        ):
            found = tf.pad(found, [[0, 0], [0, missing], [0, 0]])
        corners = (mapped(found[..., at : at + 2], batch["to_source"]) for at in (0, 2))
        ends = tf.cast(tf.stack([sides[2], sides[1]]), tf.float32)
        every = _within(tf.concat([*corners, found[..., 4:]], -1), ends)
        kept = cells.only(every, every[..., 4] >= self.least_score)
        labels = tf.cast(kept[..., 5], tf.int32)
        return {
            "boxes": kept[..., :4],
            "scores": kept[..., 4],
            "labels": labels,
            "candidates": every,
        }

    def predict_through(self, serve: Serve, batch: Batch) -> Batch:
        scale = np.append(self.extent * self.cell, np.ones(2, np.float32))
        return {"detections": super().predict_through(serve, batch)["candidates"] / scale}

    def _cells(self, images: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Each cell's logits, and its box in cells."""
        images = padded_for(images, self.stride)
        maps = self.network(images, training=training)
        if self.tta and self.schema.may_mirror and not training:
            mirrored = tf.reverse(self.network(tf.reverse(images, [2]), training=False), [2])
            logits, left, top, right, bottom = tf.split(mirrored, [len(self.names), 1, 1, 1, 1], 3)
            maps = (maps + tf.concat([logits, right, top, left, bottom], 3)) / 2
        maps = maps[:, : self.grid[0], : self.grid[1]]
        rows = tf.reshape(maps, [-1, math.prod(self.grid), len(self.names) + 4])
        return rows[..., :-4], cells.boxes_from(rows[..., -4:], self.grid)


def _crowds(batch: Batch) -> tf.Tensor:
    """A user's dataset need have none."""
    return batch.get("crowd_labels", 0 * batch["box_labels"] + NO_BOX)


def _within(detections: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Cut to the image, which ends at this x and y. Those in its padding are gone."""
    corners = (tf.minimum(tf.nn.relu(detections[..., at : at + 2]), ends) for at in (0, 2))
    cut = tf.concat([*corners, detections[..., 4:]], -1)
    return cells.only(cut, (area(cut) > 0) & (cut[..., 4] > 0))
