"""The samples that are made of cartoon faces."""

import numpy as np
from PIL import Image, ImageEnhance

from pipelines.io import images, tf_example
from pipelines.preparing.faces import landmark_line
from pipelines.preparing.samples.cartoon import HAIR, TAGS, random_face
from pipelines.preparing.samples.photographs import as_jpeg
from pipelines.preparing.writer import DatasetWriter

COLUMNS = {"label": "hair", "tags": "tags", "value": "saturation"}


def write_faces(writer: DatasetWriter) -> None:
    random = np.random.RandomState(1)
    faces = (random_face(random, 64, 64, sway=0.3) for _ in range(512))
    records = (tf_example.encode({"file_bytes": images.encode(face.image)}) for face in faces)
    writer.write_tfrecords("faces-{}.tfrecords", records)


def write_tagged_faces(writer: DatasetWriter) -> None:
    random = np.random.RandomState(2)
    sizes = random.randint(90, 108, (512, 2)).tolist()
    faces = (random_face(random, width, height, sway=0.3) for width, height in sizes)
    records = (
        tf_example.encode({"file_bytes": images.encode(face.image, "JPEG"), "label": face.tags})
        for face in faces
    )
    writer.write_tfrecords("tagged-{}.tfrecords", records)
    writer.write_lines("tags.txt", TAGS)


def write_landmarks(writer: DatasetWriter) -> None:
    random = np.random.RandomState(3)
    for split, count in (("train", 400), ("val", 80)):
        lines = []
        for number in range(count):
            face, name = random_face(random, 96, 96, sway=1), f"{split}/{number:03d}.png"
            writer.write(name, images.encode(images.with_channels(face.image, 1)))
            lines.append(landmark_line(name, face.points))
        writer.write_lines(f"{split}.txt", lines)


def write_table(writer: DatasetWriter, field: str) -> None:
    """For one of the tasks that image_table serves."""
    random, column = np.random.RandomState(4), COLUMNS[field]
    lines = [f"id,{column}"]
    for number in range(440):
        face, saturation = random_face(random, 96, 96, sway=0.5), random.uniform(0.3, 1.5)
        tinted = ImageEnhance.Color(Image.fromarray(face.image)).enhance(saturation)
        writer.write(f"{'test_' * (number >= 400)}images/{number:04d}.jpg", as_jpeg(tinted))
        hair, tags = list(HAIR)[np.argmax(face.tags[:4])], np.array(TAGS)[np.array(face.tags) > 0]
        cells = {"hair": hair, "tags": "|".join(tags), "saturation": f"{100 * saturation:.0f}"}
        lines.append(f"{number:04d},{cells[column]}")
    writer.write_lines("train.csv", lines[:401])
    guess = lines[1].partition(",")[2]
    writer.write_lines(
        "sample_submission.csv", [lines[0], *(f"{n:04d},{guess}" for n in range(400, 440))]
    )
