"""Pascal VOC's XML: a file for each image, with the same stem."""

import math
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pipelines.core import DataError, caught
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    Box,
    Reading,
    Shape,
    around,
    bad,
    corners,
    errors_of,
    is_nonzero,
    is_set,
    numbers,
    stated_side,
    to_box,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.lookup import stem_of

ROTATION_TAGS = ("angle", "rotation", "theta")


def find_files(files: AnnotationFiles) -> list[str]:
    """GDAL and scanners keep other XML files beside images."""

    def is_annotation(name: str) -> bool:
        start = (files.root / name).read_bytes()[:4096].replace(b"\0", b"").lower()
        return b"<annotation>" in start or b"<annotation " in start

    def is_damaged(name: str) -> bool:
        """Such a file must be reported, and not pass for an image with no annotation."""
        return files.images.has_stem_of(name) and isinstance(
            caught(_parse, files.root / name), DataError
        )

    names = files.ending_in(".xml")
    if not (annotations := set(filter(is_annotation, names))):
        return []
    return [name for name in names if name in annotations or is_damaged(name)]


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    return Reading(_read_image(files, name) for name in names)


def _parse(path: object) -> Element:
    try:
        return ElementTree.parse(str(path)).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise bad(f"it is not XML in UTF-8 ({error}).").at(path) from error


def _read_image(files: AnnotationFiles, name: str) -> AnnotatedImage:
    """`filename` is often wrong, so the file's stem comes first."""
    path, stem = str(files.root / name), stem_of(name)
    if isinstance(top := caught(_parse, path), DataError):
        image = files.annotated_image(stem, name, path)
        image.errors = [top]
        return image
    is_named_alike = files.images.has_stem_of(name) or files.images.has_stem_of(stem)
    image_name = stem if is_named_alike else _text(top, "filename") or stem
    image = files.annotated_image(image_name, name, path)
    with errors_of(image, path):
        sides = (_text(top, f"size/{side}") for side in ("width", "height"))
        width, height = map(stated_side, sides)
        image.size = width, height
        for element in top.iter():
            if element.tag == "object" and is_set(_text(element, "deleted")):
                files.leftovers.count("object(s)", "as they are marked deleted", path)
            elif element.tag == "object":
                image.shapes += _read_object(files, element, path)
            elif element.tag == "part":
                files.leftovers.count("part(s)", "as they belong to an object", path)
            elif element.find("bndbox") is not None:
                cause = f"it has a box in <{element.tag}>, and only <object> is read."
                files.leftovers.refuse(element.tag, cause, path, "Rename the tag.")
    return image


def _read_object(files: AnnotationFiles, element: Element, path: str) -> Iterator[Shape]:
    """Corners are taken as written: the paper counts pixels from 1, but most tools from 0."""
    if not (label := _text(element, "name")):
        raise bad("an object has no name.")
    polygons = list(filter(None, map(_read_polygon, element.iterfind("polygon"))))
    boxes: list[Box] = []
    for bndbox in element.iterfind("bndbox"):
        sides = [_text(bndbox, side) for side in ("xmin", "ymin", "xmax", "ymax")]
        boxes.append(to_box(sides, files.settings.box_format or "xyxy"))
    if not boxes:
        polygons += map(_read_rotated_box, element.iterfind("robndbox"))
        if not polygons:
            raise bad(f"the object {label} has no bndbox.")
        boxes.append(around([value for polygon in polygons for value in polygon]))
    if degrees := numbers([_text(element, "attributes/attribute[name='rotation']/value") or 0])[0]:
        boxes = [around(corners(box, degrees)) for box in boxes]
    for tag in ROTATION_TAGS:
        if is_nonzero(_text(element, tag) or _text(element, f"bndbox/{tag}")):
            cause = f"its boxes have the tag <{tag}>, whose unit and pivot differ between tools."
            files.leftovers.refuse(tag, cause, path, "Write the upright box around each.")
    for box in boxes:
        yield Shape(label, box, is_set(_text(element, "difficult")), polygons or None)


def _read_polygon(polygon: Element) -> list[float]:
    """Roboflow writes <x1>, <y1> and so on, and others a <pt> with <x> and <y> for each point."""
    xs, ys = (
        [child.text for child in polygon.iter() if child.tag.rstrip("0123456789") == axis]
        for axis in "xy"
    )
    return numbers([text for point in zip(xs, ys, strict=True) for text in point]) if xs[2:] else []


def _read_rotated_box(robndbox: Element) -> list[float]:
    """Return the corners of roLabelImg's box, whose angle is in radians."""
    box = to_box([_text(robndbox, tag) for tag in ("cx", "cy", "w", "h")], "cxcywh")
    return corners(box, math.degrees(*numbers([_text(robndbox, "angle") or 0])))


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


FORMAT = AnnotationFormat(
    title="Pascal VOC's XML",
    find_files=find_files,
    read=read,
    settings=("box_format", "stated_size"),
)
