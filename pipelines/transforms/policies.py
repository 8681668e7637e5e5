"""TrivialAugmentWide and RandAugment, in which each example gets its own op and strength."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import tensorflow as tf
from pydantic import Field, PositiveInt

from pipelines.core import Batch, FieldSpec, Kind, Schema, Size
from pipelines.transforms import affine, warping
from pipelines.transforms.base import RASTER_OBJECTION, Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import xla_compile
from pipelines.transforms.policy_ops import (
    AFFINE_OPS,
    FILTER_OPS,
    NUM_LEVELS,
    OP_NAMES,
    TABLE_OPS,
    apply_tables,
)

TOP_MAGNITUDE = 30
NUM_SUBSET_SIZES = 16  # A subset of a batch is padded to one of about this many sizes.
# One round of a policy: the index of each example's op, and the amount that the op gets.
PolicyRound = tuple[tf.Tensor, tf.Tensor]

_apply_tables_compiled = xla_compile(apply_tables)


@dataclass(frozen=True, kw_only=True)
class OpRanges:
    """The amount of each op at the largest magnitude."""

    shear: float
    translate: tuple[float, float]  # in pixels, as y x
    degrees: float
    enhance: float  # how far the factor of brightness, contrast, color and sharpness is from 1
    bits_lost: int  # in posterize

    def compute_amounts(self, ops: tf.Tensor, strength: tf.Tensor) -> tf.Tensor:
        """Convert each example's strength, from -1 to 1, to an amount in the units of its op.

        Posterize and solarize ignore the sign of the strength.
        """
        # Each op has an amount at strength 0, and a slope.
        coefficients = {
            "shear_x": (0.0, self.shear),
            "shear_y": (0.0, self.shear),
            "translate_x": (0.0, self.translate[1]),
            "translate_y": (0.0, self.translate[0]),
            "rotate": (0.0, self.degrees),
            "brightness": (1.0, self.enhance),
            "contrast": (1.0, self.enhance),
            "color": (1.0, self.enhance),
            "sharpness": (1.0, self.enhance),
            "posterize": (8.0, -self.bits_lost),
            "solarize": (255.0, -255.0),
        }
        table = tf.constant([coefficients.get(name, (0.0, 0.0)) for name in OP_NAMES])
        start, slope = tf.unstack(tf.gather(table, ops), axis=1)
        return start + slope * tf.where(slope < 0, tf.abs(strength), strength)


class Policy(Transform):
    """The base class of policies, which apply one random op to each example in each round."""

    stage = Stage.POLICY

    @abstractmethod
    def draw_rounds(self, draw: Draw, size: Size) -> list[PolicyRound]:
        """Draw each example's op and amount, for every round."""

    def describe_skipped_ops(self, schema: Schema) -> str | None:
        """Return which colour operations are skipped for a raster, or None for 8-bit images."""
        if not schema.raster:
            return None
        return f"{', '.join([*TABLE_OPS, *FILTER_OPS])}: {RASTER_OBJECTION}"

    def parameters(self, draw: Draw, schema: Schema) -> Sequence[PolicyRound]:
        """Draw the operation and its strength for each example and each round."""
        return tuple(self.draw_rounds(draw, schema.fixed_size))

    def apply(self, batch: Batch, parameters: Sequence[PolicyRound], schema: Schema) -> Batch:
        """Apply each round's drawn operations to the batch, on the host."""
        for ops, amounts in parameters:
            batch = batch | apply_ops(batch, ops, amounts, schema)
        return batch

    def apply_in_step(
        self, batch: Batch, parameters: Sequence[PolicyRound], schema: Schema
    ) -> Batch:
        """Apply each round's drawn operations with fixed shapes, so that XLA can compile them."""
        for ops, amounts in parameters:
            batch = batch | apply_ops_with_static_shapes(batch, ops, amounts, schema)
        return batch


@dataclass(frozen=True, kw_only=True)
class TrivialAugment(Policy):
    """Apply one random op at a random magnitude (TrivialAugmentWide; Müller and Hutter, 2021)."""

    def draw_rounds(self, draw: Draw, size: Size) -> list[PolicyRound]:
        """Draw one round, with a random operation and a random magnitude for each example."""
        ranges = OpRanges(shear=0.99, translate=(32, 32), degrees=135, enhance=0.99, bits_lost=6)
        magnitudes = tf.cast(draw.integer(TOP_MAGNITUDE + 1), tf.float32)
        return [_draw_round(draw, ranges, magnitudes)]


@dataclass(frozen=True, kw_only=True)
class RandAugment(Policy):
    """Apply several random ops to each example, at one fixed magnitude (Cubuk et al., 2020)."""

    ops: PositiveInt = 2
    magnitude: Annotated[float, Field(ge=0, le=TOP_MAGNITUDE)] = 9

    def draw_rounds(self, draw: Draw, size: Size) -> list[PolicyRound]:
        """Draw `ops` rounds, each with a random operation at the fixed magnitude."""
        translate = (150 / 331 * size[0], 150 / 331 * size[1])
        ranges = OpRanges(shear=0.3, translate=translate, degrees=30, enhance=0.9, bits_lost=4)
        return [_draw_round(draw, ranges, self.magnitude) for _ in range(self.ops)]


def _draw_round(draw: Draw, ranges: OpRanges, magnitude: tf.Tensor) -> PolicyRound:
    """Draw an op and a sign for each example, and return the ops with their amounts."""
    ops = draw.integer(len(OP_NAMES))
    sign = tf.where(draw.bernoulli(0.5), 1.0, -1.0)
    return ops, ranges.compute_amounts(ops, sign * magnitude / TOP_MAGNITUDE)


def apply_ops(batch: Batch, ops: tf.Tensor, amounts: tf.Tensor, schema: Schema) -> Batch:
    """Apply each example's op with its amount, and return the fields that change.

    Each op runs on only the examples that drew it. The affine ops share one pass over the pixels,
    and so do the table ops.
    """
    batch_size = tf.shape(ops)[0]
    rows_by_op = _group_by_op(tf.range(batch_size), ops)
    amounts_by_op = _group_by_op(amounts, ops)

    affine_rows = tf.concat([rows_by_op[op] for op in AFFINE_OPS], 0)
    table_rows = tf.concat([rows_by_op[op] for op in TABLE_OPS], 0)
    matrices = tf.concat(
        [make(amounts_by_op[op], schema.fixed_size) for op, make in AFFINE_OPS.items()], 0
    )
    references = schema.colour_references
    tables_by_reference = {
        reference: _make_tables(batch[reference], rows_by_op, amounts_by_op)
        for reference in set(references.values())
    }

    changed = {}
    for name in schema.spatial_fields:
        values = batch[name]
        warp = _make_warp_function(name, schema)
        updates = [(affine_rows, _apply_to_subset(warp, values, affine_rows, matrices))]

        if name in references:
            tables = tables_by_reference[references[name]]
            recoloured = _apply_to_subset(_apply_tables_compiled, values, table_rows, tables)
            updates.append((table_rows, recoloured))
            for op, apply_filter in FILTER_OPS.items():
                rows = rows_by_op[op]
                updates.append((rows, apply_filter(tf.gather(values, rows), amounts_by_op[op])))

        changed[name] = _replace_rows(values, updates)
    return changed


def apply_ops_with_static_shapes(
    batch: Batch, ops: tf.Tensor, amounts: tf.Tensor, schema: Schema
) -> Batch:
    """Apply each example's op with its amount, and return the fields that change.

    Every op runs on the whole batch, and each example keeps the result of its own op. So no shape
    depends on the draw.
    """
    matrices = select_matrices(ops, amounts, schema.fixed_size)
    references = schema.colour_references

    changed = {}
    for name in schema.spatial_fields:
        values = batch[name]
        warp = _make_warp_function(name, schema)
        result = warp(values, matrices)

        if name in references:
            levels = np.arange(NUM_LEVELS, dtype=np.uint8)
            identity_tables = tf.zeros_like(values[:, 0, 0, :, None]) + levels
            reference = batch[references[name]]
            tables = {op: make_table(reference, amounts) for op, make_table in TABLE_OPS.items()}
            result = apply_tables(result, select_by_op(ops, tables, identity_tables))

            filtered = {op: apply(values, amounts) for op, apply in FILTER_OPS.items()}
            result = select_by_op(ops, filtered, result)

        changed[name] = result
    return changed


def select_matrices(ops: tf.Tensor, amounts: tf.Tensor, size: Size) -> tf.Tensor:
    """Return the [batch, 2, 3] matrix of each example's op, or the identity if it is not affine."""
    matrices_by_op = {op: make(amounts, size) for op, make in AFFINE_OPS.items()}
    return select_by_op(ops, matrices_by_op, affine.make_matrices(amounts))


def select_by_op(ops: tf.Tensor, results: dict[str, tf.Tensor], default: tf.Tensor) -> tf.Tensor:
    """Take each example's row from the result of its op, or from `default` if that op has none."""
    ops = tf.reshape(ops, [-1] + [1] * (default.ndim - 1))
    selected = default
    for op, result in results.items():
        selected = tf.where(ops == OP_NAMES.index(op), result, selected)
    return selected


def _group_by_op(values: tf.Tensor, ops: tf.Tensor) -> dict[str, tf.Tensor]:
    """Split [batch] values into one tensor for each op's name, by the op that each example drew."""
    return dict(zip(OP_NAMES, tf.dynamic_partition(values, ops, len(OP_NAMES)), strict=True))


def _make_tables(
    reference: tf.Tensor, rows_by_op: dict[str, tf.Tensor], amounts_by_op: dict[str, tf.Tensor]
) -> tf.Tensor:
    """Return [count, channels, 256] tables for the examples that drew a table op, op by op."""
    tables = [
        make_table(tf.gather(reference, rows_by_op[op]), amounts_by_op[op])
        for op, make_table in TABLE_OPS.items()
    ]
    # Some ops give one table for all the channels.
    channels = reference.shape[-1]
    return tf.concat([tf.tile(table, [1, channels // table.shape[1], 1]) for table in tables], 0)


def _make_warp_function(name: str, schema: Schema) -> Callable[..., tf.Tensor]:
    """Return a function that warps the named field, given its values and their matrices."""
    # Taking the nearest pixel can move a feature nearly half a pixel away from its point, or from
    # the same feature in an image of another scale.
    has_coordinates = bool(schema.get_field_names(Kind.POINTS, Kind.BOXES))
    scales = {schema.fields[image_name].scale for image_name in schema.image_names}
    needs_bilinear = has_coordinates or len(scales) > 1

    def resample(images: tf.Tensor, matrices: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        """Warp images by their matrices, bilinearly only if the data needs that."""
        return warping.warp_images(
            images, matrices, spec, spec.warps_by_nearest or not needs_bilinear
        )

    return partial(schema.spatial_fields[name].warp, size=schema.fixed_size, resample=resample)


def _apply_to_subset(
    function: Callable[..., tf.Tensor], values: tf.Tensor, rows: tf.Tensor, parameters: tf.Tensor
) -> tf.Tensor:
    """Return `function(values[rows], parameters)`, where `parameters` has a matrix for each row.

    XLA compiles again for each shape, so the subset is padded to one of a few sizes for the call.
    """
    count = tf.size(rows)
    size_step = tf.maximum(tf.shape(values)[0] // NUM_SUBSET_SIZES, 4)
    num_padding_rows = size_step - count % size_step

    # The padding's parameters could be anything that is also a valid affine matrix.
    filler = tf.eye(*parameters.shape[1:], batch_shape=[num_padding_rows])
    subset = tf.gather(values, tf.pad(rows, [[0, num_padding_rows]]))
    padded_parameters = tf.concat([parameters, tf.cast(filler, parameters.dtype)], 0)
    return function(subset, padded_parameters)[:count]


def _replace_rows(values: tf.Tensor, updates: list[tuple[tf.Tensor, tf.Tensor]]) -> tf.Tensor:
    """Return `values` with some rows replaced. Each update is row indices and their new values."""
    indices = [tf.range(tf.shape(values)[0])]
    parts = [values]
    for rows, new_values in updates:
        indices.append(rows)
        parts.append(new_values)
    return tf.ensure_shape(tf.dynamic_stitch(indices, parts), values.shape)
