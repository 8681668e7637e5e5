"""The output type of landmark regression: points on an image."""

import numpy as np
from PIL import ImageDraw

from pipelines.core import Batch
from pipelines.core.arrays import Array
from pipelines.core.fields.points import PREDICTION_COLOUR
from pipelines.core.scenes import Pixels
from pipelines.core.settings import PredictOptions
from pipelines.io.images import to_pillow
from pipelines.output_types.base import InputImage, OutputType
from pipelines.standalone.points import PointLocator


class PointsOutput(OutputType):
    """Predicted points.

    `points` is [count, 2], as x y in the pixels of the original image after its EXIF orientation
    is applied.
    """

    model_class = PointLocator
    can_draw = True

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells. The points become the columns x0, y0, x1, y1 and so on."""
        if name != "points":
            return super().build_cells(name, value, image, options)

        cells: Batch = {}
        for index, (x, y) in enumerate(value):
            cells[f"x{index}"] = x
            cells[f"y{index}"] = y
        return cells

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the image with a dot at each predicted point."""
        picture = to_pillow(np.asarray(rgb_image))
        canvas = ImageDraw.Draw(picture)
        radius = max(1, min(picture.size) / 150)
        for x, y in outputs["points"]:
            canvas.circle((x, y), radius, PREDICTION_COLOUR)
        return np.asarray(picture)
