"""Annotations packed into arrays, which take little memory and can be cached."""

import json
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pipelines.core import DataError
from pipelines.data.formats.base import AnnotatedImage

# The columns of `PackedShapes.boxes`.
CORNERS = slice(0, 4)  # x0 y0 x1 y1
CLASS = 4
IS_CROWD = 5
COLUMN_COUNT = 6


class PackedImage(NamedTuple):
    """An `AnnotatedImage` whose shapes are the rows from `start` to `stop` of a `PackedShapes`."""

    path: str
    where: str = ""
    split: str | None = None
    is_normalized: bool = False
    width: float = 0
    height: float = 0
    group: str = ""
    is_left_out: bool = False
    start: int = 0
    stop: int = 0
    errors: Sequence[DataError] = ()

    @property
    def has_shapes(self) -> bool:
        """Whether the image has at least one annotated shape."""
        return self.stop > self.start


@dataclass(frozen=True)
class PackedShapes:
    """The shapes of all images, with a row for each shape."""

    boxes: np.ndarray  # float64 [count, 6]. The CLASS column is an index into `labels`.
    labels: list[str]
    # Each shape's outline as JSON, or "" for a plain box. It is empty if outlines are not needed.
    outlines: list[str]

    def save(self, file: Path, metadata: object) -> None:
        """Write the shapes to an .npz file, with any metadata that JSON can hold."""
        header = json.dumps([self.labels, metadata])
        outlines = "".join(outline + "\n" for outline in self.outlines)
        np.savez(
            file,
            boxes=self.boxes,
            header=np.frombuffer(header.encode(), np.uint8),
            outlines=np.frombuffer(outlines.encode(), np.uint8),
        )

    @classmethod
    def load(cls, file: Path) -> tuple[Self, Any]:
        """Return the shapes and the metadata that `save` wrote to a file."""
        with np.load(file) as arrays:
            labels, metadata = json.loads(arrays["header"].tobytes())
            outlines = str(arrays["outlines"].data, "ascii").splitlines()
            return cls(arrays["boxes"], labels, outlines), metadata


def pack_annotations(
    images: Iterable[AnnotatedImage], keep_outlines: bool
) -> tuple[list[PackedImage], PackedShapes]:
    """Pack the images' shapes into arrays in one pass, keeping no Python object for each shape."""
    packed_images = []
    box_values = array("d")
    class_indices: dict[str, int] = {}
    outlines = []
    start = 0
    for image in images:
        for label, box, is_crowd, outline in image.shapes:
            class_index = class_indices.setdefault(label, len(class_indices))
            box_values.extend((*box, class_index, is_crowd))
            if keep_outlines:
                outlines.append(json.dumps(outline) if outline else "")

        stop = start + len(image.shapes)
        width, height = image.size
        packed_images.append(
            PackedImage(
                image.path,
                image.where,
                image.split,
                image.is_normalized,
                width,
                height,
                image.group,
                image.is_left_out,
                start,
                stop,
                image.errors,
            )
        )
        start = stop

    boxes = np.array(box_values).reshape(-1, COLUMN_COUNT)
    return packed_images, PackedShapes(boxes, list(class_indices), outlines)


def mark_used_shapes(images: Sequence[PackedImage], shapes: PackedShapes) -> np.ndarray:
    """Return a boolean for each shape, which is true if it belongs to one of these images."""
    is_used = np.zeros(len(shapes.boxes), bool)
    for image in images:
        is_used[image.start : image.stop] = True
    return is_used
