"""Drawing the outline of each object of an instance mask."""

import numpy as np
from PIL import Image

from pipelines.core.fields.mask import CLASS_COLOURS
from pipelines.pictures.boxes import CROWD_COLOUR
from pipelines.standalone.preprocessing import resize

TINT_OPACITY = 0.2


def draw_outlines(picture: Image.Image, numbers: np.ndarray, labels: np.ndarray) -> Image.Image:
    """Return a picture with its objects outlined. `numbers` is [height, width, 1], of any size."""
    numbers = resize(numbers, picture.size[::-1], "nearest")
    return Image.fromarray(outline_objects(np.asarray(picture), numbers[..., 0], labels))


def outline_objects(
    pixels: np.ndarray, numbers: np.ndarray, labels: np.ndarray, width: int = 1
) -> np.ndarray:
    """Return RGB pixels with each object tinted and outlined in its class's colour.

    The object with the number N has the Nth label. One with a negative label, a crowd, is grey.
    """
    from scipy.ndimage import maximum_filter, minimum_filter

    colours = np.where(labels[:, None] < 0, CROWD_COLOUR, CLASS_COLOURS[1 + labels % 255])
    is_object = numbers > 0
    size = 2 * width + 1
    is_edge = maximum_filter(numbers, size) != minimum_filter(numbers, size)
    opacities = np.where(is_edge[is_object], 1, TINT_OPACITY)[:, None]

    result = np.array(pixels)
    result[is_object] = (
        pixels[is_object] * (1 - opacities) + colours[numbers[is_object] - 1] * opacities
    )
    return result
