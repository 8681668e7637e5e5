"""Annotations as arrays, which take little memory and can be cached."""

import json
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pipelines.core import DataError
from pipelines.data.formats.base import AnnotatedImage

CORNERS, CLASS, IS_CROWD = slice(0, 4), 4, 5  # the columns of `Shapes.boxes`


class PackedImage(NamedTuple):
    """An `AnnotatedImage` whose shapes are the rows from `start` to `stop` of a `Shapes`."""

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
        return self.stop > self.start


@dataclass(frozen=True)
class Shapes:
    boxes: np.ndarray  # float64 [count, 6], in which a class is a position in `labels`
    labels: list[str]
    outlines: list[str]  # each shape's as JSON, or "" for a bare box; none if they are not needed

    def save(self, file: Path, about: object) -> None:
        """Write an .npz file, with anything that JSON can hold as `about`."""
        texts = json.dumps([self.labels, about]), "".join(line + "\n" for line in self.outlines)
        header, outlines = (np.frombuffer(text.encode(), np.uint8) for text in texts)
        np.savez(file, boxes=self.boxes, header=header, outlines=outlines)

    @classmethod
    def load(cls, file: Path) -> tuple[Self, Any]:
        """Return the shapes and the `about` that `save` wrote."""
        with np.load(file) as arrays:
            labels, about = json.loads(arrays["header"].tobytes())
            outlines = str(arrays["outlines"].data, "ascii").splitlines()
            return cls(arrays["boxes"], labels, outlines), about


def pack(
    images: Iterable[AnnotatedImage], keeps_outlines: bool
) -> tuple[list[PackedImage], Shapes]:
    """Go through the images once, and keep none of their Python objects."""
    packed, values, indices, outlines = [], array("d"), dict[str, int](), []
    count = 0
    for image in images:
        for label, box, is_crowd, outline in image.shapes:
            values.extend((*box, indices.setdefault(label, len(indices)), is_crowd))
            if keeps_outlines:
                outlines.append(json.dumps(outline) if outline else "")
        start, count = count, count + len(image.shapes)
        about = image.path, image.where, image.split, image.is_normalized, *image.size, image.group
        packed.append(PackedImage(*about, image.is_left_out, start, count, image.errors))
    return packed, Shapes(np.array(values).reshape(-1, 6), list(indices), outlines)


def rows_of(images: Sequence[PackedImage], shapes: Shapes) -> np.ndarray:
    """Return whether each shape belongs to one of these images."""
    is_theirs = np.zeros(len(shapes.boxes), bool)
    for image in images:
        is_theirs[image.start : image.stop] = True
    return is_theirs
