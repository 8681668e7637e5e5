"""Drawing a prediction's mask and points on the image that it was made from."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.core.schema import Batch
from pipelines.formats.images import to_pillow
from pipelines.pictures.examples import PREDICTED_POINTS
from pipelines.pictures.masks import with_palette

DRAWN = {"mask", "points"}


def on_original(pixels: np.ndarray, prediction: Batch) -> np.ndarray:
    picture = to_pillow(pixels[..., : 3 if pixels.shape[-1] > 2 else 1]).convert("RGB")
    if "mask" in prediction:
        picture = Image.blend(picture, with_palette(prediction["mask"]).convert("RGB"), 0.5)
    draw, radius = ImageDraw.Draw(picture), max(1, min(picture.size) / 150)
    for x, y in prediction.get("points", ()):
        draw.circle((x, y), radius, PREDICTED_POINTS)
    return np.asarray(picture)
