"""Tables of cartoon faces: one for each task that image_table serves."""

import numpy as np
from PIL import Image, ImageEnhance

from pipelines.formats import images
from pipelines.preparing.writer import DatasetWriter
from pipelines.samples.cartoon import HAIR, TAGS, random_face


def write_class_table(writer: DatasetWriter) -> None:
    colours = list(HAIR)
    _write(writer, "hair", [colours[int(np.argmax(tags[:4]))] for tags, _ in _faces(writer)])


def write_tag_table(writer: DatasetWriter) -> None:
    _write(
        writer, "tags", ["|".join(np.array(TAGS)[np.array(tags) > 0]) for tags, _ in _faces(writer)]
    )


def write_value_table(writer: DatasetWriter) -> None:
    _write(writer, "saturation", [f"{percent:.0f}" for _, percent in _faces(writer)])


def _faces(writer: DatasetWriter) -> list[tuple[list[float], float]]:
    """Writes them, and returns each one's tags and its saturation in percent."""
    random, made = np.random.RandomState(4), []
    for number in range(400):
        face, saturation = random_face(random, 96, 96, sway=0.5), random.uniform(0.3, 1.5)
        tinted = ImageEnhance.Color(Image.fromarray(face.image)).enhance(saturation)
        writer.write(
            f"images/{number:04d}.jpg", images.encode(np.asarray(tinted), "JPEG", quality=90)
        )
        made.append((face.tags, 100 * saturation))
    return made


def _write(writer: DatasetWriter, column: str, cells: list[str]) -> None:
    writer.write_lines(
        "train.csv", [f"id,{column}", *(f"{n:04d},{c}" for n, c in enumerate(cells))]
    )
