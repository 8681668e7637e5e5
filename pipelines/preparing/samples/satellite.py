"""The sample of made-up satellite GeoTIFFs. Only near infrared tells their ponds from shadows."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image, ImageDraw

from pipelines.preparing.writer import DatasetWriter

IMAGE_SIZE = 192
METRES_PER_PIXEL = 10

PIXEL_SCALE_TAG = 33550
TIE_POINT_TAG = 33922
GEO_KEYS_TAG = 34735
NODATA_TAG = 42113
UTM_33_NORTH_KEYS = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 1, 3072, 0, 1, 32633)

# A reflectance is red, green, blue and near infrared, in ten-thousandths of the incoming light.
FARMLAND_REFLECTANCES = [(500, 900, 450, 3900), (1500, 1300, 950, 2500), (900, 1150, 650, 3200)]
POND_REFLECTANCE = (330, 480, 400, 250)
SHADOW_REFLECTANCE = (330, 480, 400, 1500)
REFLECTANCES = np.array([*FARMLAND_REFLECTANCES, POND_REFLECTANCE, SHADOW_REFLECTANCE])
# These are indices into `REFLECTANCES`.
POND = len(FARMLAND_REFLECTANCES)
SHADOW = POND + 1


def write_satellite(writer: DatasetWriter) -> None:
    """Write four-band GeoTIFFs of farmland, with masks of their ponds, and classes.txt."""
    writer.write_lines("classes.txt", ["land", "pond"])
    random = np.random.RandomState(7)
    for index, split in enumerate(["train"] * 48 + ["val"] * 8):
        image, mask = _generate_image_and_mask(random, has_ponds=index % 4 > 0)
        for folder_name, pixels, nodata in (("images", image, 0), ("masks", mask, None)):
            folder = writer.folder / split / folder_name
            folder.mkdir(parents=True, exist_ok=True)
            _write_geotiff(folder / f"{index:02d}.tif", pixels, index, nodata)


def _generate_image_and_mask(
    random: np.random.RandomState, has_ponds: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a random uint16 [size, size, 4] image and its uint8 [size, size, 1] pond mask."""
    size = (IMAGE_SIZE, IMAGE_SIZE)
    plots = random.randint(len(FARMLAND_REFLECTANCES), size=(5, 4)).astype(np.uint8)
    canvas = Image.fromarray(plots).resize(size, Image.Resampling.NEAREST)

    oval_types = [SHADOW, SHADOW, SHADOW]
    if has_ponds:
        oval_types += [POND, POND]
    for oval_type in oval_types:
        corner = random.randint(0, IMAGE_SIZE - 20, 2)
        extent = random.randint(5, 22, 2)
        ImageDraw.Draw(canvas).ellipse([*corner.tolist(), *(corner + extent).tolist()], oval_type)
    land_cover = np.asarray(canvas)

    light = random.uniform(0.85, 1.15) * random.normal(1, 0.06, (*size, 4))
    image = (REFLECTANCES[land_cover] * light).astype(np.uint16)
    # In about half of the images, a corner is outside the satellite's swath and has no data.
    rows, columns = np.indices(size)
    image[rows + columns < random.randint(-60, 60)] = 0

    mask = (land_cover == POND).astype(np.uint8)[..., None]
    return image, mask


def _write_geotiff(path: Path, pixels: np.ndarray, index: int, nodata: int | None) -> None:
    """Write [size, size, bands] pixels as one of a row of GeoTIFFs in UTM zone 33 north.

    This uses tifffile, because rasterio would write other bytes than those that saved runs expect.
    """
    left = 400_000 + index * IMAGE_SIZE * METRES_PER_PIXEL
    tags: list[Any] = [
        (PIXEL_SCALE_TAG, "d", 3, (METRES_PER_PIXEL, METRES_PER_PIXEL, 0)),
        (TIE_POINT_TAG, "d", 6, (0, 0, 0, left, 5_800_000, 0)),
        (GEO_KEYS_TAG, "H", len(UTM_33_NORTH_KEYS), UTM_33_NORTH_KEYS),
    ]
    if nodata is not None:
        tags.append((NODATA_TAG, "s", 0, str(nodata), True))

    has_one_band = pixels.shape[2] == 1
    tifffile.imwrite(
        path,
        pixels[..., 0] if has_one_band else pixels,
        photometric="minisblack",
        planarconfig=None if has_one_band else "contig",
        tile=(512, 512),
        compression="zlib",
        metadata=None,
        extratags=tags,
    )
