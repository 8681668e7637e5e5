"""What an annotation format is, and what every format is read into."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipelines.core import DataError, report

if TYPE_CHECKING:
    from pipelines.data.formats.files import AnnotationFiles

Box = tuple[float, float, float, float]
VOID = "__ignore__"  # the label of a region that is neither learned nor scored


class Shape(NamedTuple):
    label: str
    box: Box  # x0 y0 x1 y1
    is_crowd: bool = False  # or difficult: it is neither learned nor scored
    outline: Any = None  # polygons, each as x0 y0 x1 y1 ..., or COCO's run lengths


@dataclass
class AnnotatedImage:
    path: str  # of the image, relative to the root, or absolute
    where: str  # the place of its annotation, or empty if it has none
    shapes: list[Shape] = field(default_factory=list)
    split: str | None = None  # None leaves it to lists of images, and to the folders' names
    is_normalized: bool = False  # 0 and 1 are the edges; or else pixels
    size: tuple[float, float] = (0, 0)  # the width and the height that it was annotated at
    group: str = ""
    errors: Sequence[DataError] = ()  # which stop the load only if the image is used


class Reading(NamedTuple):
    images: list[AnnotatedImage]
    classes: Sequence[str] = ()  # where the format gives them an order
    description: str = ""  # follows the format's title in the log


@dataclass(frozen=True, kw_only=True)
class AnnotationFormat:
    """One format. Its module makes one of these, and `reading.FORMATS` gives it a name.

    A format that is not listed there is chosen by its import path, as in
    dataset.format=my_module.FORMAT.
    """

    title: str  # for messages
    find_files: Callable[["AnnotationFiles"], list[str]]  # empty if the root has another format
    read: Callable[["AnnotationFiles", list[str]], Reading]
    lists_empty_images: bool = False  # so an image that it does not list is no example
    omits_empty_images: bool = False  # so an image with no annotation has no objects
    has_true_sizes: bool = False  # so a stated size that is not the image's is an error
    paints_boxes: bool = False  # so a rectangle among polygons is a region of the mask


def bad(cause: str) -> DataError:
    return DataError(cause, kind="bad annotation")


@contextmanager
def faults_at(where: object) -> Iterator[None]:
    """Reports what goes wrong in one file or record, which may have any structure at all."""
    try:
        yield
    except DataError as fault:
        report(fault if fault.where else fault.at(where))
    except KeyError as error:
        report(bad(f"it lacks {error}.").at(where))
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        report(bad(f"it is not as its format has it ({error}).").at(where))


def numbers(values: Sequence[Any], count: int | None = None) -> list[float]:
    try:
        found = [float(each) for each in values]
    except (TypeError, ValueError):
        found = [math.nan]
    if not all(map(math.isfinite, found)) or count not in (None, len(found)):
        raise bad(f"{str(values)[:80]} is not {count or 'a list of'} numbers.")
    return found


def around(points: Sequence[float]) -> Box:
    """Of x0 y0 x1 y1 ..., in any order: a tool keeps a box's corners as they were dragged."""
    if len(points) % 2 or not points:
        raise bad(f"its {len(points)} numbers are not pairs of x and y.")
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def corners(box: Box, degrees: float = 0) -> list[float]:
    """Turned clockwise about its centre, as CVAT does."""
    ends, cos, sin = np.reshape(box, (2, 2)), *(f(math.radians(degrees)) for f in (np.cos, np.sin))
    offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (ends[1] - ends[0]) / 2
    return list(map(float, (ends.mean(axis=0) + offsets @ [[cos, sin], [-sin, cos]]).ravel()))


def require_size(stated: Sequence[float], height: int, width: int, is_sure: bool = True) -> None:
    """Some exporters state the size as stored, although the shapes are on the upright image.

    In formats whose size is often rubbish, only one in the image's proportions hints at a resize.
    """
    if not all(stated) or sorted(stated) == sorted([height, width]):
        return
    if is_sure or math.isclose(stated[0] * height, stated[1] * width, rel_tol=0.01):
        sizes = "{:g}x{:g}, and the image is {}x{}".format(*stated, width, height)
        mend = "Set dataset.stated_size=scale if it was resized since, or else ignore."
        raise bad(f"it was annotated at {sizes}. {mend}")


def normalize(each: AnnotatedImage) -> AnnotatedImage:
    """Return the annotation in normalized coordinates, by its stated size."""
    if each.is_normalized or not all(each.size):
        return each

    def shares(points: Sequence[float]) -> list[float]:
        return [value / each.size[at % 2] for at, value in enumerate(points)]

    shapes = [
        own._replace(
            box=around(shares(own.box)),
            outline=[*map(shares, own.outline)] if isinstance(own.outline, list) else own.outline,
        )
        for own in each.shapes
    ]
    return replace(each, shapes=shapes, is_normalized=True)


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
