"""The samples that are made of cartoon faces."""

import numpy as np
from PIL import Image, ImageEnhance

from pipelines.io import images, tf_example
from pipelines.preparing.faces import format_landmark_line
from pipelines.preparing.samples.cartoon import HAIR_COLOURS, TAGS, Face, draw_random_face
from pipelines.preparing.samples.photographs import encode_jpeg
from pipelines.preparing.writer import DatasetWriter

COLUMNS_BY_FIELD = {"label": "hair", "tags": "tags", "value": "saturation"}


def write_faces(writer: DatasetWriter) -> None:
    """Write TFRecords of 64x64 faces with no labels."""
    random = np.random.RandomState(1)
    records = []
    for _ in range(512):
        face = draw_random_face(random, 64, 64, sway=0.3)
        records.append(tf_example.encode_example({"file_bytes": images.encode_image(face.image)}))
    writer.write_tfrecords("faces-{}.tfrecords", records)


def write_tagged_faces(writer: DatasetWriter) -> None:
    """Write TFRecords of faces of various sizes with their tag vectors, and tags.txt."""
    random = np.random.RandomState(2)
    records = []
    for width, height in random.randint(90, 108, (512, 2)).tolist():
        face = draw_random_face(random, width, height, sway=0.3)
        content = images.encode_image(face.image, "JPEG")
        records.append(tf_example.encode_example({"file_bytes": content, "label": face.tags}))
    writer.write_tfrecords("tagged-{}.tfrecords", records)
    writer.write_lines("tags.txt", TAGS)


def write_landmarks(writer: DatasetWriter) -> None:
    """Write grey 96x96 faces, and a list of their 68 landmarks for train and for val."""
    random = np.random.RandomState(3)
    for split, count in (("train", 400), ("val", 80)):
        lines = []
        for index in range(count):
            face = draw_random_face(random, 96, 96, sway=1)
            name = f"{split}/{index:03d}.png"
            writer.write(name, images.encode_image(images.convert_channels(face.image, 1)))
            lines.append(format_landmark_line(name, face.points))
        writer.write_lines(f"{split}.txt", lines)


def write_table(writer: DatasetWriter, field: str) -> None:
    """Write a competition for image_table: train.csv, sample_submission.csv and their images.

    `field` chooses the target: "label" (hair colour), "tags" or "value" (saturation).
    """
    train_count = 400
    total_count = 440
    random = np.random.RandomState(4)
    column = COLUMNS_BY_FIELD[field]

    targets = []
    for index in range(total_count):
        face = draw_random_face(random, 96, 96, sway=0.5)
        saturation = random.uniform(0.3, 1.5)
        image = ImageEnhance.Color(Image.fromarray(face.image)).enhance(saturation)
        folder = "images" if index < train_count else "test_images"
        writer.write(f"{folder}/{index:04d}.jpg", encode_jpeg(image))
        targets.append(_format_targets(face, saturation)[column])

    header = f"id,{column}"
    train_lines = [f"{index:04d},{targets[index]}" for index in range(train_count)]
    writer.write_lines("train.csv", [header, *train_lines])
    # The sample submission repeats the first training target as a placeholder.
    test_lines = [f"{index:04d},{targets[0]}" for index in range(train_count, total_count)]
    writer.write_lines("sample_submission.csv", [header, *test_lines])


def _format_targets(face: Face, saturation: float) -> dict[str, str]:
    """Return a face's cell for each of the possible target columns."""
    hair_index = np.argmax(face.tags[: len(HAIR_COLOURS)])
    tag_names = [name for name, value in zip(TAGS, face.tags, strict=True) if value > 0]
    return {
        "hair": list(HAIR_COLOURS)[hair_index],
        "tags": "|".join(tag_names),
        "saturation": f"{100 * saturation:.0f}",
    }
