"""LabelMe's JSON: a file for each image, with shapes of several types."""

import base64
import math
from collections import defaultdict
from typing import Any

import numpy as np

from pipelines.data.formats.base import (
    VOID,
    AnnotatedImage,
    AnnotationFormat,
    Reading,
    Shape,
    around,
    bad,
    errors_of,
    is_nonzero,
    is_set,
    numbers,
)
from pipelines.data.formats.files import AnnotationFiles, has_list, parse_value
from pipelines.data.leftovers import BY_SETTING
from pipelines.data.lookup import stem_of
from pipelines.io import outlines
from pipelines.io.decoding import Decoder

POLYGONS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
REGIONS = (*POLYGONS, "rectangle", "circle", "mask")
POINTS = ("point", "points")
CIRCLE = [2 * math.pi * step / 64 for step in range(64)]


def find_files(files: AnnotationFiles) -> list[str]:
    names = files.ending_in(".json")
    annotations = {name for name in names if has_list(files.json_object(name), "shapes")}
    # A broken file must be reported, and not pass for an image with no annotation.
    broken = {name for name in names if files.json_error(name) and files.images.has_stem_of(name)}
    return sorted(annotations | broken) if annotations else []


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    return Reading(_read_image(files, name) for name in names)


def _read_image(files: AnnotationFiles, name: str) -> AnnotatedImage:
    path, document = str(files.root / name), files.json_object(name)
    image_name = stem_of(name)
    if not files.images.has_stem_of(name):
        image_name = str(parse_value(document, "imagePath") or image_name)
    image = files.annotated_image(image_name, name, path)
    with errors_of(image, path):
        if error := files.json_error(name):
            raise error
        sides = [parse_value(document, key) or 0 for key in ("imageWidth", "imageHeight")]
        width, height = numbers(sides)
        image.size = width, height
        image.shapes = _read_shapes(files, parse_value(document, "shapes"), image)
    return image


def _read_shapes(
    files: AnnotationFiles, entries: list[dict[str, Any]], image: AnnotatedImage
) -> list[Shape]:
    objects, groups, others = defaultdict(list), set(), []
    for number, entry in enumerate(entries):
        shape_type = str(entry.get("shape_type") or "polygon").strip().lower()
        group = entry.get("group_id")
        if files.leftovers.is_left_out(shape_type):
            files.leftovers.count(f"shape(s) of the type {shape_type}", BY_SETTING, image.where)
        elif shape_type in REGIONS:
            shape = _read_region(files, entry, shape_type, image)
            # The polygons of one group are parts of one object.
            is_part = group is not None and isinstance(shape.outline, list)
            objects[(shape.label, group) if is_part else number].append(shape)
            groups.add(group)
        else:
            others.append((shape_type, entry))
    shapes = list(map(_join_parts, objects.values()))
    for shape_type, entry in others:
        is_in_group = entry.get("group_id") in groups - {None}
        if shape_type in POINTS and is_in_group:
            files.leftovers.count("key point(s)", "as they belong to an object", image.where)
        else:
            cause = f"it has a shape of the type {shape_type}, which is no box and no region."
            files.leftovers.refuse(shape_type, cause, image.where, "Draw it as a polygon.")
    return shapes


def _points_of(entry: dict[str, Any]) -> list[float]:
    return numbers([value for point in entry["points"] for value in point])


def _read_region(
    files: AnnotationFiles, entry: dict[str, Any], shape_type: str, image: AnnotatedImage
) -> Shape:
    points = _points_of(entry)
    if not (label := str(entry["label"] or "").strip()):
        raise bad("a shape has no label.")
    for key in ("angle", "rotation"):
        if shape_type == "rectangle" and is_nonzero(entry.get(key)):
            cause = f"a rectangle has the key `{key}`, whose unit and pivot differ between tools."
            files.leftovers.refuse(key, cause, image.where, "Draw it as a polygon.")
    if shape_type == "circle":
        (x, y), radius = points[:2], math.dist(points[:2], points[2:])
        ring = [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in CIRCLE]
        points = [value for point in ring for value in point]
    box = around(points)
    outline: Any = None
    if shape_type == "mask":
        outline = _read_mask(files, entry, box[:2], image) if files.needs_outlines else None
    elif shape_type != "rectangle" and len(points) >= 6:
        outline = [points]
    return Shape(label, box, is_set(entry.get("difficult")) or label == VOID, outline)


def _read_mask(
    files: AnnotationFiles, entry: dict[str, Any], corner: tuple[float, ...], image: AnnotatedImage
) -> dict[str, Any]:
    """Return the run lengths of a shape that holds a PNG. Its points are only that PNG's box."""
    if not entry.get("mask") or not all(image.size):
        raise bad("a shape of the type mask needs its `mask`, an imageWidth and an imageHeight.")
    decoder = Decoder(max_pixels=files.settings.max_pixels)
    inside = decoder.with_pillow(
        base64.b64decode(entry["mask"]), lambda png, _: np.asarray(png.convert("L")) > 0
    )
    (left, top), (width, height) = map(int, corner), map(int, image.size)
    return outlines.to_run_lengths(inside, top, left, height, width)


def _join_parts(parts: list[Shape]) -> Shape:
    if len(parts) == 1:
        return parts[0]
    box = around([value for part in parts for value in part.box])
    return parts[0]._replace(box=box, outline=[one for part in parts for one in part.outline])


FORMAT = AnnotationFormat(
    title="LabelMe's JSON",
    find_files=find_files,
    read=read,
    settings=("stated_size",),
    has_true_sizes=True,
    paints_boxes=True,
)
