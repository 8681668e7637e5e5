"""The samples that are made of cartoon faces."""

import numpy as np

from pipelines.formats import images, tf_example
from pipelines.preparing.faces import landmark_line
from pipelines.preparing.writer import DatasetWriter
from pipelines.samples.cartoon import TAGS, random_face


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
