"""What an annotation format is, and what every format is read into."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from pipelines.core import DataError, report

if TYPE_CHECKING:
    from pipelines.data.formats.files import AnnotationFiles

Box = tuple[float, float, float, float]
VOID = "__ignore__"  # the label of a region that is neither learned nor scored
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "polygon"]
# What parsing raises for a record that may have any structure at all.
MALFORMED = (
    DataError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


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
    is_left_out: bool = False  # it is known, and no example
    errors: list[DataError] = field(default_factory=list)  # which count only if the image is used


class Reading(NamedTuple):
    images: Iterable[AnnotatedImage]  # They are gone through once, so a generator saves memory.
    classes: Sequence[str] = ()  # where the format gives them an order
    description: str = ""  # follows the format's title in the log


@dataclass(frozen=True, kw_only=True)
class AnnotationFormat:
    """One format. Its module makes one of these, and `parsing.FORMATS` gives it a name.

    A format that is not listed there is chosen by its import path, as in
    dataset.format=my_module.FORMAT.
    """

    title: str  # for messages
    find_files: Callable[["AnnotationFiles"], list[str]]  # empty if the root has another format
    read: Callable[["AnnotationFiles", list[str]], Reading]
    settings: Sequence[str] = ()  # which of box_format, stated_size and label_column apply
    lists_empty_images: bool = False  # so an image that it does not list is no example
    omits_empty_images: bool = False  # so an image with no annotation has no objects
    has_true_sizes: bool = False  # so a stated size that is not the image's is an error
    paints_boxes: bool = False  # so a rectangle among polygons is a region of the mask


def bad(cause: str) -> DataError:
    return DataError(cause, kind="bad annotation")


def as_data_error(error: Exception, where: object) -> DataError:
    """Return one of the `MALFORMED` errors as a message for the user."""
    if isinstance(error, DataError):
        return error if error.where else error.at(where)
    if isinstance(error, KeyError):
        return bad(f"it lacks {error}.").at(where)
    return bad(f"it is not as its format has it ({error}).").at(where)


@contextmanager
def faults_at(where: object) -> Iterator[None]:
    """Report what goes wrong in a file of many images."""
    try:
        yield
    except MALFORMED as error:
        report(as_data_error(error, where))


@contextmanager
def errors_of(image: AnnotatedImage, where: object) -> Iterator[None]:
    """Keep what goes wrong in one image's annotation with that image, so that it can be skipped."""
    try:
        yield
    except MALFORMED as error:
        image.errors.append(as_data_error(error, where))


def numbers(values: Sequence[Any], count: int | None = None) -> list[float]:
    """Return finite floats, or raise a `DataError`."""
    try:
        floats = list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        floats = [math.nan]
    if not math.isfinite(sum(floats)) or count not in (None, len(floats)):
        raise bad(f"{str(values)[:80]} is not {count or 'a list of'} numbers.")
    return floats


def to_box(values: Sequence[Any], box_format: BoxFormat) -> Box:
    """Return x0 y0 x1 y1. An inverted box stays so, since many of them show a wrong format."""
    if box_format == "polygon":
        return around(numbers(values))
    x, y, third, fourth = numbers(values, 4)
    if box_format == "xywh":
        return x, y, x + third, y + fourth
    if box_format == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return x, y, third, fourth


def around(points: Sequence[float]) -> Box:
    """Of x0 y0 x1 y1 ..., in any order: a tool keeps a box's corners as they were dragged."""
    if len(points) % 2 or not points:
        raise bad(f"its {len(points)} numbers are not pairs of x and y.")
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def corners(box: Box | np.ndarray, degrees: float = 0) -> list[float]:
    """Turned clockwise about its centre, as CVAT does."""
    ends, cos, sin = np.reshape(box, (2, 2)), *(f(math.radians(degrees)) for f in (np.cos, np.sin))
    offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (ends[1] - ends[0]) / 2
    return list(map(float, (ends.mean(axis=0) + offsets @ [[cos, sin], [-sin, cos]]).ravel()))


def require_size(stated: Sequence[float], height: int, width: int, is_sure: bool = True) -> None:
    """Refuse a stated width and height that are not the upright image's.

    In formats whose size is often rubbish, only one in the image's proportions, or in those of the
    image on its side, is taken seriously.
    """
    if not all(stated) or tuple(stated) == (width, height):
        return
    cause = "it was annotated at {:g}x{:g}, and the image is {}x{}.".format(*stated, width, height)
    if tuple(stated) == (height, width):
        raise bad(
            f"{cause} That size is the image on its side: the annotation tool ignored its EXIF "
            "orientation, or the orientation was removed since. If the shapes fit the upright "
            "image, set dataset.stated_size=ignore. If they fit the pixels as they are stored, set "
            "dataset.exif=false. Otherwise rotate the image back."
        )
    if is_sure or math.isclose(stated[0] * height, stated[1] * width, rel_tol=0.01):
        raise bad(f"{cause} Set dataset.stated_size=scale if it was resized since, or else ignore.")


def normalize(image: AnnotatedImage) -> AnnotatedImage:
    """Return the annotation in normalized coordinates, by its stated size."""
    if image.is_normalized or not all(image.size):
        return image

    def scale(points: Sequence[float]) -> list[float]:
        return [value / image.size[position % 2] for position, value in enumerate(points)]

    shapes = []
    for label, box, is_crowd, outline in image.shapes:
        x0, y0, x1, y1 = scale(box)
        scaled = list(map(scale, outline)) if isinstance(outline, list) else outline
        shapes.append(Shape(label, (x0, y0, x1, y1), is_crowd, scaled))
    return replace(image, shapes=shapes, is_normalized=True)


def is_nonzero(value: object) -> bool:
    """Return whether a number, which may be written as text, has a digit other than 0."""
    return any(digit in str(value).lower().partition("e")[0] for digit in "123456789")


def stated_side(text: str) -> int:
    """Return a width or a height, or 0 for anything that is no whole number."""
    whole = text.removesuffix(".0")
    return int(whole) if whole.isdecimal() and len(whole) < 10 else 0


def require_pixels(coordinates: np.ndarray) -> None:
    """Refuse an image's coordinates if they are normalized, where pixels are expected."""
    if coordinates.size and np.abs(coordinates).max() <= 1 and (coordinates % 1).any():
        raise bad("its coordinates are normalized. Multiply them by the image's size, for pixels.")


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
