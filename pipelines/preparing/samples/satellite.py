"""The sample of made-up satellite GeoTIFFs. Only near infrared tells their ponds from shadows."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.io.georeference import Georeference
from pipelines.io.tiff import TiffImage
from pipelines.preparing.writer import DatasetWriter

IMAGE_SIZE = 192
METRES_PER_PIXEL = 10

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
            TiffImage(pixels, _make_georeference(index), nodata).save(folder / f"{index:02d}.tif")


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


def _make_georeference(index: int) -> Georeference:
    """Return the georeference of one image. The images are side by side in UTM zone 33 north."""
    from rasterio import CRS, Affine

    left = 400_000 + index * IMAGE_SIZE * METRES_PER_PIXEL
    transform = Affine(METRES_PER_PIXEL, 0, left, 0, -METRES_PER_PIXEL, 5_800_000)
    return Georeference(transform, CRS.from_epsg(32633))
