"""A custom output type: one circle, as x, y and radius in pixels of the original image."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.output_types import OutputType


class Circles(OutputType):
    can_draw = True

    def build_cells(self, name, value, image, options):
        if name != "circle":
            return super().build_cells(name, value, image, options)
        return dict(zip(("x", "y", "radius"), value, strict=True))

    def draw(self, rgb_image, outputs):
        picture, (x, y, radius) = Image.fromarray(np.asarray(rgb_image)), outputs["circle"]
        ImageDraw.Draw(picture).circle((x, y), radius, outline="red")
        return np.asarray(picture)
