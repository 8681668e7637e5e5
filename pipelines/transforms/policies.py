"""TrivialAugmentWide and RandAugment: each example gets its own op and strength."""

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
from pipelines.transforms.base import NO_COLOURS, Stage, Transform
from pipelines.transforms.draw import Draw
from pipelines.transforms.pixels import compiled
from pipelines.transforms.policy_ops import FILTERS, LEVELS, MOVES, NAMES, TABLES, look_up

TOP_MAGNITUDE = 30
SHARE_SIZES = 16
Round = tuple[tf.Tensor, tf.Tensor]  # each example's op, and its amount


@dataclass(frozen=True, kw_only=True)
class OpRanges:
    """How far each op goes at the top magnitude."""

    shear: float
    translate: tuple[float, float]  # pixels, down and across
    degrees: float
    enhance: float
    bits_lost: int

    def amounts(self, ops: tf.Tensor, strength: tf.Tensor) -> tf.Tensor:
        """Strength runs from -1 to 1; posterize and solarize ignore its sign."""
        lines = {  # the amount at strength 0, and its slope
            **dict.fromkeys(NAMES, (0.0, 0.0)),
            **dict.fromkeys(("shear_x", "shear_y"), (0.0, self.shear)),
            **dict.fromkeys(("brightness", "contrast", "color", "sharpness"), (1.0, self.enhance)),
            "translate_y": (0.0, self.translate[0]),
            "translate_x": (0.0, self.translate[1]),
            "rotate": (0.0, self.degrees),
            "posterize": (8.0, -self.bits_lost),
            "solarize": (255.0, -255.0),
        }
        start, slope = tf.unstack(tf.gather(tf.constant(list(lines.values())), ops), axis=1)
        return start + slope * tf.where(slope < 0, tf.abs(strength), strength)


class Policy(Transform):
    stage = Stage.POLICY

    @abstractmethod
    def rounds(self, draw: Draw, size: Size) -> list[Round]: ...

    def left_out(self, schema: Schema) -> str | None:
        return f"{', '.join([*TABLES, *FILTERS])}: {NO_COLOURS}" if schema.raster else None

    def parameters(self, draw: Draw, schema: Schema) -> Sequence[Round]:
        return tuple(self.rounds(draw, schema.fixed_size))

    def apply(self, batch: Batch, parameters: Sequence[Round], schema: Schema) -> Batch:
        for ops, amounts in parameters:
            batch = batch | apply_ops(batch, ops, amounts, schema)
        return batch

    def apply_in_step(self, batch: Batch, parameters: Sequence[Round], schema: Schema) -> Batch:
        for ops, amounts in parameters:
            batch = batch | select_ops(batch, ops, amounts, schema)
        return batch


@dataclass(frozen=True, kw_only=True)
class TrivialAugment(Policy):
    """One op at a uniform magnitude, from the wide ranges (Müller and Hutter, 2021)."""

    def rounds(self, draw: Draw, size: Size) -> list[Round]:
        ranges = OpRanges(shear=0.99, translate=(32, 32), degrees=135, enhance=0.99, bits_lost=6)
        return [_round(draw, ranges, tf.cast(draw.integer(TOP_MAGNITUDE + 1), tf.float32))]


@dataclass(frozen=True, kw_only=True)
class RandAugment(Policy):
    """Several ops at one magnitude (Cubuk et al., 2020)."""

    ops: PositiveInt = 2
    magnitude: Annotated[float, Field(ge=0, le=TOP_MAGNITUDE)] = 9

    def rounds(self, draw: Draw, size: Size) -> list[Round]:
        translate = (150 / 331 * size[0], 150 / 331 * size[1])
        ranges = OpRanges(shear=0.3, translate=translate, degrees=30, enhance=0.9, bits_lost=4)
        return [_round(draw, ranges, self.magnitude) for _ in range(self.ops)]


def _round(draw: Draw, ranges: OpRanges, magnitude: tf.Tensor) -> Round:
    ops = draw.integer(len(NAMES))
    sign = tf.where(draw.bernoulli(0.5), 1.0, -1.0)
    return ops, ranges.amounts(ops, sign * magnitude / TOP_MAGNITUDE)


def apply_ops(batch: Batch, ops: tf.Tensor, amounts: tf.Tensor, schema: Schema) -> Batch:
    """Each op sees only its share of the batch. The moves share one pass, as do the tables."""
    count = tf.shape(ops)[0]
    rows = dict(zip(NAMES, tf.dynamic_partition(tf.range(count), ops, len(NAMES)), strict=True))
    amount = dict(zip(NAMES, tf.dynamic_partition(amounts, ops, len(NAMES)), strict=True))

    def tables(reference: str) -> tf.Tensor:
        found = [op(tf.gather(batch[reference], rows[k]), amount[k]) for k, op in TABLES.items()]
        channels = batch[reference].shape[-1]
        return tf.concat([tf.tile(each, [1, channels // each.shape[1], 1]) for each in found], 0)

    moved, mapped = (tf.concat([rows[name] for name in form], 0) for form in (MOVES, TABLES))
    maps = tf.concat([move(amount[name], schema.fixed_size) for name, move in MOVES.items()], 0)
    tables_by = {reference: tables(reference) for reference in set(schema.coloured.values())}

    changed = {}
    for field in schema.spatial:
        images = batch[field]
        parts = [(moved, _on_share(_warp_for(field, schema), images, moved, maps))]
        if reference := schema.coloured.get(field):
            parts.append((mapped, _on_share(_look_up, images, mapped, tables_by[reference])))
            for name, op in FILTERS.items():
                parts.append((rows[name], op(tf.gather(images, rows[name]), amount[name])))
        changed[field] = _patched(images, parts)
    return changed


def select_ops(batch: Batch, ops: tf.Tensor, amounts: tf.Tensor, schema: Schema) -> Batch:
    """As `apply_ops`, but each op sees the whole batch, and each example keeps its own op's."""
    maps, changed = chosen_maps(ops, amounts, schema.fixed_size), {}
    for field in schema.spatial:
        images = batch[field]
        changed[field] = _warp_for(field, schema)(images, maps)
        if reference := schema.coloured.get(field):
            levels = tf.zeros_like(images[:, 0, 0, :, None]) + np.arange(LEVELS, dtype=np.uint8)
            tables = {name: op(batch[reference], amounts) for name, op in TABLES.items()}
            mapped = look_up(changed[field], chosen(ops, tables, levels))
            filtered = {name: op(images, amounts) for name, op in FILTERS.items()}
            changed[field] = chosen(ops, filtered, mapped)
    return changed


def chosen_maps(ops: tf.Tensor, amounts: tf.Tensor, size: Size) -> tf.Tensor:
    moves = {name: move(amounts, size) for name, move in MOVES.items()}
    return chosen(ops, moves, affine.matrices(amounts))


def chosen(ops: tf.Tensor, results: dict[str, tf.Tensor], otherwise: tf.Tensor) -> tf.Tensor:
    """For each example, its op's result, if that is among these."""
    ops = tf.reshape(ops, [-1] + [1] * (otherwise.ndim - 1))
    for name, result in results.items():
        otherwise = tf.where(ops == NAMES.index(name), result, otherwise)
    return otherwise


def _warp_for(field: str, schema: Schema) -> Callable[..., tf.Tensor]:
    # Nearest neighbours can leave a feature nearly half a pixel from its point, or its twin.
    is_exact = (
        schema.named(Kind.POINTS, Kind.BOXES)
        or len({schema.fields[k].scale for k in schema.images}) > 1
    )

    def resample(images: tf.Tensor, maps: tf.Tensor, spec: FieldSpec) -> tf.Tensor:
        return warping.warped(images, maps, spec, spec.warps_by_nearest or not is_exact)

    return partial(schema.spatial[field].warped, size=schema.fixed_size, resample=resample)


_look_up = compiled(look_up)


def _on_share(
    work: Callable[..., tf.Tensor], images: tf.Tensor, rows: tf.Tensor, parameters: tf.Tensor
) -> tf.Tensor:
    """XLA compiles for each shape, so the share is rounded up to one of a few sizes."""
    count, step = tf.size(rows), tf.maximum(tf.shape(images)[0] // SHARE_SIZES, 4)
    spare = step - count % step
    # Any will do that is also a valid affine map.
    filler = tf.eye(*parameters.shape[1:], batch_shape=[spare])
    share = tf.gather(images, tf.pad(rows, [[0, spare]]))
    return work(share, tf.concat([parameters, tf.cast(filler, parameters.dtype)], 0))[:count]


def _patched(whole: tf.Tensor, parts: list[tuple[tf.Tensor, tf.Tensor]]) -> tf.Tensor:
    """With each part's values in its rows."""
    rows, values = zip((tf.range(tf.shape(whole)[0]), whole), *parts, strict=True)
    return tf.ensure_shape(tf.dynamic_stitch(rows, values), whole.shape)
