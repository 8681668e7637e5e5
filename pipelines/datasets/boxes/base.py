"""What every format is read into."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pipelines.core import DataError, report

Box = tuple[float, float, float, float]


class Shape(NamedTuple):
    label: str
    box: Box  # x0 y0 x1 y1
    is_crowd: bool = False  # or difficult: it is neither learned nor scored
    outline: Any = None  # polygons, each as x0 y0 x1 y1 ..., or COCO's run lengths


@dataclass
class Annotated:
    image: str  # relative to the root, or absolute
    where: str  # of its annotation
    shapes: list[Shape] = field(default_factory=list)
    split: str | None = None  # None leaves it to lists of images, and to the folders' names
    is_relative: bool = False  # 0 and 1 are the edges; or else pixels
    size: tuple[float, float] = (0, 0)  # the width and the height that it was annotated at
    group: str = ""


class Reading(NamedTuple):
    found: list[Annotated]
    classes: Sequence[str] = ()  # where the format gives them an order
    about: str = ""  # for the log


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


def scaled(each: Annotated) -> Annotated:
    """In shares of its stated size."""
    if each.is_relative or not all(each.size):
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
    return replace(each, shapes=shapes, is_relative=True)


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
