"""Points: [count, 2], x then y, where 0 and 1 are the edges. A missing one is NaN."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
import PIL.ImageDraw

from pipelines.core.arrays import Array
from pipelines.core.fields.base import Field, Resample
from pipelines.core.geometry import Matrix, Size, View

TRUE, PREDICTED = "#00ff66", "#ff3355"
EXTENT = "frame_extent"


@dataclass(frozen=True)
class Points(Field):
    twins: tuple[int, ...] | None = None  # each point's counterpart on the other side

    @property
    def may_mirror(self) -> bool:
        return self.twins is not None

    def batched(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        points = super().batched(values, view)
        return points if view.is_padding else mapped(points, view.matrix).astype(np.float32)

    def warped(self, values: Array, matrices: Array, size: Size, resample: Resample) -> Array:
        extent, maps = np.array(size[::-1], np.float32), matrices[:, None]
        pixels = values * extent
        moved = maps[..., 0] * pixels[..., :1] + maps[..., 1] * pixels[..., 1:] + maps[..., 2]
        return moved / extent

    def mirrored(self, values: Array, flipped: Array, widths: Array | None) -> Array:
        import tensorflow as tf

        twins = tf.gather(values, self.twins, axis=1)
        return tf.where(flipped[:, None, None], twins * [-1.0, 1.0] + [1.0, 0.0], values)

    def draw_on(self, picture: PIL.Image.Image, value: np.ndarray, colour: str = "") -> None:
        draw = PIL.ImageDraw.Draw(picture)
        for x, y in value[~np.isnan(value).any(axis=1)].clip(-1, 2) * picture.size:
            draw.circle((x, y), 1.2, colour or TRUE)


class Extent(Field):
    """The frame's height and width in the original's pixels, in which distances are true."""

    def batched(self, values: Sequence[np.ndarray], view: View) -> np.ndarray:
        sides = super().batched(values, view)
        return sides if view.is_padding else (sides / view.matrix.scale).astype(np.float32)


def mapped(points: Array, matrix: Matrix) -> Array:
    """A matrix has y first."""
    return Matrix(*(part[:, ::-1] for part in matrix))(points)
