"""The reader of Pascal VOC's XML: a file for each image, with the same stem as the image."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from pipelines.core import DataError, catch_data_error
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    Box,
    ReadResult,
    Shape,
    compute_bounding_box,
    compute_corners,
    is_flag_set,
    is_nonzero,
    make_annotation_error,
    parse_image_dimension,
    parse_numbers,
    record_parsing_errors,
    to_box,
)
from pipelines.data.formats.files import AnnotationFiles, parse_xml
from pipelines.data.lookup import get_stem

ROTATION_TAGS = ("angle", "rotation", "theta")
CVAT_ROTATION = "attributes/attribute[name='rotation']/value"  # in degrees


def find_files(files: AnnotationFiles) -> list[str]:
    """Return the XML files that have an <annotation>, with any broken ones named after an image.

    The tag is required because GDAL and scanners store other XML files beside images.
    """

    def has_annotation_tag(name: str) -> bool:
        """Return whether an XML file has an `<annotation>` tag near its start."""
        head = files.read_head(name).lower()
        return b"<annotation>" in head or b"<annotation " in head

    def is_broken_annotation(name: str) -> bool:
        """Return whether an XML file has the name of an image but cannot be parsed."""
        if not files.images.has_matching_stem(name):
            return False
        return isinstance(catch_data_error(parse_xml, files.root / name), DataError)

    names = files.filter_by_ending(".xml")
    tagged_files = {name for name in names if has_annotation_tag(name)}
    if not tagged_files:
        return []
    # A broken file must be reported. Otherwise its image would seem to have no annotation.
    return [name for name in names if name in tagged_files or is_broken_annotation(name)]


def read(files: AnnotationFiles, names: list[str]) -> ReadResult:
    """Read Pascal VOC files into annotated images, one file at a time."""
    return ReadResult(_read_image(files, name) for name in names)


def _read_image(files: AnnotationFiles, name: str) -> AnnotatedImage:
    """Return one file's image and shapes.

    <filename> is often wrong, so it is used only if no image has the file's stem.
    """
    path = str(files.root / name)
    stem = get_stem(name)
    try:
        document = parse_xml(path)
    except DataError as error:
        image = files.find_image(stem, name, path)
        image.errors = [error]
        return image

    if files.images.has_matching_stem(name) or files.images.has_matching_stem(stem):
        image_name = stem
    else:
        image_name = _get_text(document, "filename") or stem
    image = files.find_image(image_name, name, path)

    with record_parsing_errors(image, path):
        width = parse_image_dimension(_get_text(document, "size/width"))
        height = parse_image_dimension(_get_text(document, "size/height"))
        image.size = width, height
        for element in document.iter():
            if element.tag == "object" and is_flag_set(_get_text(element, "deleted")):
                files.leftovers.count_left_out(
                    "object(s)", "because they are marked as deleted", path
                )
            elif element.tag == "object":
                image.shapes += _read_object(files, element, path)
            elif element.tag == "part":
                files.leftovers.count_left_out("part(s)", "because they belong to an object", path)
            elif element.find("bndbox") is not None:
                cause = f"it has a box in <{element.tag}>, and only <object> is read."
                files.leftovers.reject_unread(
                    element.tag, cause, path, "Rename the tag to <object>."
                )
    return image


def _read_object(files: AnnotationFiles, element: Element, path: str) -> Iterator[Shape]:
    """Yield a `Shape` for each <bndbox> of an <object>, or one for its polygons if it has no box.

    Corners are used as written: the VOC paper counts pixels from 1, but most tools count from 0.
    """
    label = _get_text(element, "name")
    if not label:
        raise make_annotation_error("an object has no name.")

    polygons = [points for points in map(_read_polygon, element.iterfind("polygon")) if points]
    boxes: list[Box] = []
    for bndbox in element.iterfind("bndbox"):
        values = [_get_text(bndbox, tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
        boxes.append(to_box(values, files.settings.box_format or "xyxy"))
    if not boxes:
        polygons += [_read_rotated_box(robndbox) for robndbox in element.iterfind("robndbox")]
        if not polygons:
            raise make_annotation_error(f"the object {label} has no bndbox.")
        boxes.append(compute_bounding_box([value for polygon in polygons for value in polygon]))

    [degrees] = parse_numbers([_get_text(element, CVAT_ROTATION) or 0])
    if degrees:
        boxes = [compute_bounding_box(compute_corners(box, degrees)) for box in boxes]
    for tag in ROTATION_TAGS:
        if is_nonzero(_get_text(element, tag) or _get_text(element, f"bndbox/{tag}")):
            cause = f"its boxes have the tag <{tag}>, whose unit and pivot differ between tools."
            remedy = "Replace each rotated box with the axis-aligned box around it."
            files.leftovers.reject_unread(tag, cause, path, remedy)

    is_difficult = is_flag_set(_get_text(element, "difficult"))
    for box in boxes:
        yield Shape(label, box, is_difficult, polygons or None)


def _read_polygon(polygon: Element) -> list[float]:
    """Return a <polygon>'s vertices as x0 y0 x1 y1 ..., or [] if it has fewer than three.

    Roboflow writes <x1>, <y1> and so on. Other tools write a <pt> with <x> and <y> for each vertex.
    """
    xs = [child.text for child in polygon.iter() if child.tag.rstrip("0123456789") == "x"]
    ys = [child.text for child in polygon.iter() if child.tag.rstrip("0123456789") == "y"]
    if len(xs) < 3:
        return []
    return parse_numbers([text for vertex in zip(xs, ys, strict=True) for text in vertex])


def _read_rotated_box(robndbox: Element) -> list[float]:
    """Return the four corners of roLabelImg's rotated box, whose angle is in radians."""
    box = to_box([_get_text(robndbox, tag) for tag in ("cx", "cy", "w", "h")], "cxcywh")
    [radians] = parse_numbers([_get_text(robndbox, "angle") or 0])
    return compute_corners(box, math.degrees(radians))


def _get_text(element: Element, xpath: str) -> str:
    """Return the stripped text of the first child that matches `xpath`, or "" if none does."""
    return element.findtext(xpath, "").strip()


FORMAT = AnnotationFormat(
    title="Pascal VOC's XML",
    find_files=find_files,
    read=read,
    settings=("box_format", "stated_size"),
)
