"""Transforms for detection data: mosaic, and the packing of boxes after augmentation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, Kind, Probability, Schema
from pipelines.core.fields.boxes import NO_BOX, clip_to_frame, compute_area
from pipelines.core.fields.instances import measure_boxes, take_by_number
from pipelines.transforms.base import Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import reshape_like, to_rows

# The x and y of each image's top-left corner in the 2x2 grid, in multiples of the frame's size.
GRID_OFFSETS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.float32)


@dataclass(frozen=True, kw_only=True)
class Mosaic(Transform):
    """Crop a random window from a 2x2 grid of neighbouring examples (Bochkovskiy et al., 2020).

    The example itself is at the top left. Batches get four times as many rows for boxes.
    """

    stage = Stage.MOSAIC
    is_fusable = True
    group_size = 4

    probability: Probability = 0.5

    def objection(self, schema: Schema) -> str | None:
        """Return why a mosaic cannot apply, unless the data is only images with boxes."""
        names = schema.spatial_fields.keys() - {schema.instances_field}
        has_only_image_and_boxes = len(names) == 2 and len(schema.get_field_names(Kind.BOXES)) == 1
        if has_only_image_and_boxes and not schema.class_field:
            return None
        return "a mosaic needs examples that have only an image and its boxes"

    def parameters(self, draw: Draw, schema: Schema) -> tf.Tensor:
        """Draw each window's left and top in pixels, as [batch, 2]. Zeros mean no mosaic."""
        corners = draw.uniform(0.25, 0.75, [2]) * schema.fixed_size[::-1]
        is_applied = draw.bernoulli(self.probability)
        return tf.cast(tf.where(is_applied[:, None], corners, 0.0), tf.int32)

    def apply(self, batch: Batch, corners: tf.Tensor, schema: Schema) -> Batch:
        """Join groups of four images and their boxes, and cut each example's window from them."""
        [boxes_name] = schema.get_field_names(Kind.BOXES)
        image_name = schema.image_names[0]

        # Each row of `groups` has the four examples of one grid. If the batch ends inside a group,
        # its last example takes the place of the missing ones.
        batch_size = tf.shape(corners)[0]
        neighbours = tf.bitwise.bitwise_xor(tf.range(batch_size)[:, None], tf.range(4))
        groups = tf.minimum(neighbours, batch_size - 1)

        shifts = GRID_OFFSETS - tf.cast(corners, tf.float32)[:, None] / schema.fixed_size[::-1]
        boxes = tf.gather(batch[boxes_name], groups) + tf.tile(shifts, [1, 1, 2])[:, :, None]
        boxes = clip_to_frame(boxes)
        max_boxes = 4 * batch[boxes_name].shape[1]

        changed = {
            image_name: _crop_from_grid(batch[image_name], groups, corners),
            boxes_name: tf.reshape(boxes, [-1, max_boxes, 4]),
        }
        for name in schema.get_field_names(Kind.BOX_LABELS):
            changed[name] = tf.reshape(tf.gather(batch[name], groups), [-1, max_boxes])

        if instances_name := schema.instances_field:
            # The boxes of a grid's later images have later rows, so their numbers must follow.
            numbers = _crop_from_grid(batch[instances_name], groups, corners)
            height, width = schema.fixed_size
            columns = (corners[:, :1] + tf.range(width)) // width
            rows = (corners[:, 1:] + tf.range(height)) // height
            positions = (2 * rows[:, :, None] + columns[:, None])[..., None]
            changed[instances_name] = numbers + tf.sign(numbers) * positions * (max_boxes // 4)
        return changed


def _crop_from_grid(images: tf.Tensor, groups: tf.Tensor, corners: tf.Tensor) -> tf.Tensor:
    """Crop an image-sized window from each example's 2x2 grid of images.

    `groups` is [batch, 4], the indices of each grid's images. `corners` is [batch, 2], each
    window's left and top.
    """
    _, height, width, channels = images.shape
    lefts, tops = corners[:, :1], corners[:, 1:]

    # Gathering whole rows and then columns is far faster than gathering single pixels.
    ys = tops + tf.range(height)
    all_rows = tf.reshape(to_rows(images), [-1, width * channels])
    image_indices = tf.gather(tf.reshape(groups, [-1, 2, 2]), ys // height, batch_dims=1)
    row_pairs = tf.gather(all_rows, image_indices * height + (ys % height)[..., None])

    columns = lefts * channels + tf.range(width * channels)
    grid_rows = tf.reshape(row_pairs, [-1, height, 2 * width * channels])
    return reshape_like(tf.gather(grid_rows, columns, axis=2, batch_dims=1), images)


class PackBoxes(Transform):
    """Move the boxes that augmentation has kept to the first rows, and label the rest `NO_BOX`.

    With instance masks, the boxes are first measured from those, and the numbers follow the rows.
    """

    stage = Stage.NORMALIZE

    def __repr__(self) -> str:
        """Describe this step for `preview`."""
        return "move the remaining boxes to the first rows"

    def apply(self, batch: Batch, parameters: Any, schema: Schema) -> Batch:
        """Move each example's remaining boxes to the first rows, and mark the rest as padding."""
        [boxes_name] = schema.get_field_names(Kind.BOXES)
        instances_name = schema.instances_field
        boxes = batch[boxes_name]
        if instances_name:
            numbers = batch[instances_name][..., 0]
            boxes = measure_boxes(numbers, boxes.shape[1])
        has_box = compute_area(boxes) > 0
        order = tf.argsort(tf.cast(~has_box, tf.int32), stable=True)

        fields = {
            name: tf.where(has_box, batch[name], NO_BOX)
            for name in schema.get_field_names(Kind.BOX_LABELS)
        }
        fields[boxes_name] = boxes
        changed = {name: tf.gather(values, order, batch_dims=1) for name, values in fields.items()}
        if instances_name:
            new_numbers = tf.cumsum(tf.cast(has_box, tf.int32), axis=1)
            changed[instances_name] = take_by_number(new_numbers, numbers, 0)[..., None]
        return changed
