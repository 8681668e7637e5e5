"""Made-up scenes from above, as GeoTIFFs. Only near infrared tells their ponds from shadows."""

import numpy as np
from PIL import Image, ImageDraw

from pipelines.io.place import Place
from pipelines.io.tiff import Tiff
from pipelines.preparing.writer import DatasetWriter

SIDE = 192
METRES = 10  # a pixel
# Red, green, blue and near infrared, in ten-thousandths of the light that falls.
FIELDS = [(500, 900, 450, 3900), (1500, 1300, 950, 2500), (900, 1150, 650, 3200)]
POND, SHADOW = (330, 480, 400, 250), (330, 480, 400, 1500)


def write_satellite(writer: DatasetWriter) -> None:
    writer.write_lines("classes.txt", ["land", "pond"])
    random = np.random.RandomState(7)
    for number, split in enumerate(["train"] * 48 + ["val"] * 8):
        image, mask = _scene(random, has_ponds=number % 4 > 0)
        for folder, pixels, nodata in (("images", image, 0), ("masks", mask, None)):
            (place := writer.folder / split / folder).mkdir(parents=True, exist_ok=True)
            Tiff(pixels, _place(number), nodata).save(place / f"{number:02d}.tif")


def _scene(random: np.random.RandomState, has_ponds: bool) -> tuple[np.ndarray, np.ndarray]:
    plots = random.randint(len(FIELDS), size=(5, 4)).astype(np.uint8)
    cover = Image.fromarray(plots).resize((SIDE, SIDE), Image.Resampling.NEAREST)
    for kind in [len(FIELDS) + 1] * 3 + [len(FIELDS)] * 2 * has_ponds:
        corner, extent = random.randint(0, SIDE - 20, 2), random.randint(5, 22, 2)
        ImageDraw.Draw(cover).ellipse([*corner.tolist(), *(corner + extent).tolist()], kind)
    light = random.uniform(0.85, 1.15) * random.normal(1, 0.06, (SIDE, SIDE, 4))
    image = (np.array([*FIELDS, POND, SHADOW])[np.asarray(cover)] * light).astype(np.uint16)
    image[np.add(*np.indices((SIDE, SIDE))) < random.randint(-60, 60)] = 0  # beyond the swath
    return image, (np.asarray(cover) == len(FIELDS)).astype(np.uint8)[..., None]


def _place(number: int) -> Place:
    """Side by side, in UTM zone 33 north."""
    from rasterio import CRS, Affine

    left = 400_000 + number * SIDE * METRES
    return Place(Affine(METRES, 0, left, 0, -METRES, 5_800_000), CRS.from_epsg(32633))
