"""Points on an image."""

import numpy as np
from PIL import ImageDraw

from pipelines.core import Batch
from pipelines.core.arrays import Array
from pipelines.core.fields.points import PREDICTED
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.io.images import to_pillow
from pipelines.output_types.base import InputImage, OutputType


class Points(OutputType):
    """`points` is [count, 2]: x and y, in the upright original's pixels."""

    can_draw = True

    def cells_of(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        if name != "points":
            return super().cells_of(name, value, image, options)
        cells: Batch = {}
        for number, (x, y) in enumerate(value):
            cells |= {f"x{number}": x, f"y{number}": y}
        return cells

    def draw(self, colour: Pixels, outputs: Batch) -> Pixels:
        picture = to_pillow(np.asarray(colour))
        draw, radius = ImageDraw.Draw(picture), max(1, min(picture.size) / 150)
        for x, y in outputs["points"]:
            draw.circle((x, y), radius, PREDICTED)
        return np.asarray(picture)
