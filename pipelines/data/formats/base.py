"""The `AnnotationFormat` interface, the types that every format returns, and shared parsers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from pipelines.core import DataError, report
from pipelines.io import outlines

if TYPE_CHECKING:
    from pipelines.data.formats.files import AnnotationFiles

Box = tuple[float, float, float, float]  # x0 y0 x1 y1
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "polygon"]
IGNORE_LABEL = "__ignore__"  # the label of a region that is neither learned nor scored
MIN_POLYGON_VALUES = 6  # the x and y of three vertices
ELLIPSE_ANGLES = [2 * math.pi * step / 64 for step in range(64)]  # An ellipse becomes a polygon.
# A malformed record may have any structure, so parsing one may raise any of these.
PARSING_ERRORS = (
    DataError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class Shape(NamedTuple):
    """One annotated object: its class name, its box and, if it has one, its outline."""

    label: str
    box: Box
    is_crowd: bool = False  # A crowd, or a difficult object, is neither learned nor scored.
    outline: Any = None  # a list of polygons, each as x0 y0 x1 y1 ..., or COCO's run lengths


@dataclass
class AnnotatedImage:
    """One image and its shapes, as a format's reader returns them."""

    path: str  # the image's path, relative to the root or absolute
    where: str  # the location of the annotation, for messages; empty if the image has none
    shapes: list[Shape] = field(default_factory=list)
    # The labels of the whole image, by the question that they answer. Only `read_labels` sets it.
    labels: dict[str, list[str]] = field(default_factory=dict)
    split: str | None = None  # With None, split lists or folder names decide the split.
    is_normalized: bool = False  # whether coordinates are normalized to 0..1, or are in pixels
    size: tuple[float, float] = (0, 0)  # the width and height that the annotation states, or zeros
    group: str = ""
    is_left_out: bool = False  # The image is listed, but does not become an example.
    errors: list[DataError] = field(default_factory=list)  # reported only if the image is used


class ReadResult(NamedTuple):
    """What a format's `read` function returns."""

    images: Iterable[AnnotatedImage]  # These are iterated once, so a generator saves memory.
    classes: Sequence[str] = ()  # the class names in order, if the format defines an order
    description: str = ""  # text that follows the format's title in the log


@dataclass(frozen=True, kw_only=True)
class AnnotationFormat:
    """One annotation format: how to find its files, how to read them, and what they mean.

    Each format's module defines one instance, and `parsing.FORMATS` gives it a name. A format that
    is not listed there is chosen by its import path, as in dataset.format=my_module.FORMAT.
    """

    title: str  # the format's name in messages
    find_files: Callable[["AnnotationFiles"], list[str]]  # returns [] for a root in another format
    read: Callable[["AnnotationFiles", list[str]], ReadResult]  # reads the files that were found
    # For a format that can also label whole images, this reads those labels from the files.
    read_labels: Callable[["AnnotationFiles", list[str]], Iterable[AnnotatedImage]] | None = None
    settings: Sequence[str] = ()  # which of `reading.FORMAT_SETTINGS` apply
    # The format lists images with no objects too, so an image that it omits is not an example.
    lists_empty_images: bool = False
    # The format writes nothing for an image with no objects, so an unannotated image is empty.
    omits_empty_images: bool = False
    # The format's image sizes are reliable, so one that differs from the image's is an error.
    has_true_sizes: bool = False
    # A rectangle among the format's polygons is painted into the mask as a region of its class.
    paints_boxes: bool = False


def make_annotation_error(cause: str) -> DataError:
    """Return a `DataError` of the kind "bad annotation", with no location yet."""
    return DataError(cause, kind="bad annotation")


def to_data_error(error: Exception, where: object) -> DataError:
    """Convert one of the `PARSING_ERRORS` to a `DataError`, located at `where` if it is not yet."""
    if isinstance(error, DataError):
        return error if error.where else error.with_location(where)
    if isinstance(error, KeyError):
        return make_annotation_error(f"the key {error} is missing.").with_location(where)
    return make_annotation_error(
        f"the annotation does not follow its format ({error})."
    ).with_location(where)


@contextmanager
def report_parsing_errors(where: object) -> Iterator[None]:
    """Catch any parsing error in the block, and report it as a `DataError` at `where`."""
    try:
        yield
    except PARSING_ERRORS as error:
        report(to_data_error(error, where))


@contextmanager
def record_parsing_errors(image: AnnotatedImage, where: object) -> Iterator[None]:
    """Add any parsing error in the block to `image.errors`, so that the image can be skipped."""
    try:
        yield
    except PARSING_ERRORS as error:
        image.errors.append(to_data_error(error, where))


def parse_numbers(values: Sequence[Any], count: int | None = None) -> list[float]:
    """Convert values to floats. Raise a `DataError` if one is not finite, or `count` is wrong."""
    try:
        floats = list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        floats = [math.nan]

    has_wrong_count = count is not None and count != len(floats)
    if not math.isfinite(sum(floats)) or has_wrong_count:
        raise make_annotation_error(f"{str(values)[:80]} is not {count or 'a list of'} numbers.")
    return floats


def to_box(values: Sequence[Any], box_format: BoxFormat) -> Box:
    """Convert a box's values from `box_format` to x0 y0 x1 y1.

    An inverted box stays inverted, because many inverted boxes reveal a wrong format.
    """
    if box_format == "polygon":
        return compute_bounding_box(parse_numbers(values))
    if box_format == "xywh":
        x, y, width, height = parse_numbers(values, 4)
        return x, y, x + width, y + height
    if box_format == "cxcywh":
        x, y, width, height = parse_numbers(values, 4)
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    x0, y0, x1, y1 = parse_numbers(values, 4)
    return x0, y0, x1, y1


def compute_bounding_box(points: Sequence[float]) -> Box:
    """Return the smallest axis-aligned box around points that are given as x0 y0 x1 y1 ...

    The points may be in any order, because tools store a box's corners as they were dragged.
    """
    if len(points) % 2 or not points:
        raise make_annotation_error(f"its {len(points)} numbers are not pairs of x and y.")
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def compute_corners(box: Box | np.ndarray, degrees: float = 0) -> list[float]:
    """Return a box's four corners as x0 y0 ... x3 y3, rotated clockwise about its centre.

    This is the direction and the pivot that CVAT uses.
    """
    two_corners = np.reshape(box, (2, 2))
    centre = two_corners.mean(axis=0)
    size = two_corners[1] - two_corners[0]
    offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * size / 2

    radians = math.radians(degrees)
    cos, sin = np.cos(radians), np.sin(radians)
    corners = centre + offsets @ [[cos, sin], [-sin, cos]]
    return list(map(float, corners.ravel()))


def compute_ellipse(x: float, y: float, rx: float, ry: float, degrees: float = 0) -> list[float]:
    """Return a polygon for an ellipse with this centre and these radii, rotated clockwise."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(rx * math.cos(angle), ry * math.sin(angle)) for angle in ELLIPSE_ANGLES]
    vertices = [(x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in offsets]
    return [float(value) for vertex in vertices for value in vertex]


def join_parts(parts: list[Shape]) -> Shape:
    """Return one shape with the outlines of all an object's parts, and the box around them."""
    if len(parts) == 1:
        return parts[0]
    box = compute_bounding_box([value for part in parts for value in part.box])
    sizes = [part.outline["size"] for part in parts if isinstance(part.outline, dict)]
    if sizes:
        united = outlines.unite([part.outline for part in parts if part.outline], *sizes[0])
        return parts[0]._replace(box=box, outline=united)
    polygons = [polygon for part in parts for polygon in part.outline or ()]
    return parts[0]._replace(box=box, outline=polygons)


def require_stated_size(
    stated_size: Sequence[float], height: int, width: int, is_trusted: bool = True
) -> None:
    """Raise a `DataError` if an annotation's (width, height) differs from the upright image's.

    Some formats often state a meaningless size. For those `is_trusted` is false, and a size is an
    error only if it has the image's aspect ratio, or is the image's with height and width swapped.
    """
    if not all(stated_size) or tuple(stated_size) == (width, height):
        return

    stated_width, stated_height = stated_size
    cause = (
        f"it was annotated at {stated_width:g}x{stated_height:g}, and the image is "
        f"{width}x{height}."
    )
    if (stated_width, stated_height) == (height, width):
        raise make_annotation_error(
            f"{cause} That is the size of the image rotated by 90 degrees: the annotation tool "
            "ignored its EXIF orientation, or the orientation was removed later. If the shapes fit "
            "the upright image, set dataset.stated_size=ignore. If they fit the pixels as they are "
            "stored, set dataset.exif=false. Otherwise rotate the image back."
        )
    if is_trusted or math.isclose(stated_width * height, stated_height * width, rel_tol=0.01):
        raise make_annotation_error(
            f"{cause} If the image was resized after it was annotated, set "
            "dataset.stated_size=scale. Otherwise set dataset.stated_size=ignore."
        )


def normalize_coordinates(image: AnnotatedImage) -> AnnotatedImage:
    """Return the image with its boxes and polygons divided by its stated size, if it has one."""
    if image.is_normalized or not all(image.size):
        return image

    def normalize_points(points: Sequence[float]) -> list[float]:
        """Divide a flat list of x, y coordinates by the image's width and height."""
        return [value / image.size[position % 2] for position, value in enumerate(points)]

    shapes = []
    for label, box, is_crowd, outline in image.shapes:
        x0, y0, x1, y1 = normalize_points(box)
        if isinstance(outline, list):
            outline = [normalize_points(polygon) for polygon in outline]
        shapes.append(Shape(label, (x0, y0, x1, y1), is_crowd, outline))
    return replace(image, shapes=shapes, is_normalized=True)


def is_nonzero(value: object) -> bool:
    """Return whether a number, which may be written as text, has a digit other than 0."""
    mantissa = str(value).lower().partition("e")[0]
    return any(digit in mantissa for digit in "123456789")


def parse_image_dimension(text: str) -> int:
    """Return an image's width or height from text, or 0 if the text is not a whole number."""
    digits = text.removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 10 else 0


def require_pixel_coordinates(coordinates: np.ndarray) -> None:
    """Raise a `DataError` if one image's coordinates look normalized, instead of in pixels."""
    if coordinates.size and np.abs(coordinates).max() <= 1 and (coordinates % 1).any():
        raise make_annotation_error(
            "its coordinates are normalized, but this format takes pixels. Multiply them by the "
            "image's size."
        )


def is_flag_set(flag: object) -> bool:
    """Return whether a flag such as `iscrowd` or `difficult` is 1, true or yes."""
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
