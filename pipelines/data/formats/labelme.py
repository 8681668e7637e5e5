"""The reader of LabelMe's JSON: a file for each image, with shapes of several types."""

import base64
import math
from collections import defaultdict
from typing import Any

import numpy as np

from pipelines.core.fields.boxes import compute_area
from pipelines.data.formats.base import (
    IGNORE_LABEL,
    MIN_POLYGON_VALUES,
    AnnotatedImage,
    AnnotationFormat,
    ReadResult,
    Shape,
    compute_bounding_box,
    compute_corners,
    compute_ellipse,
    is_flag_set,
    is_nonzero,
    join_parts,
    make_annotation_error,
    parse_numbers,
    record_parsing_errors,
)
from pipelines.data.formats.files import AnnotationFiles, has_list, parse_value
from pipelines.data.leftovers import BY_LEAVE_OUT
from pipelines.data.lookup import get_stem
from pipelines.io import outlines
from pipelines.io.decoding import Decoder

POLYGON_TYPES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
REGION_TYPES = (*POLYGON_TYPES, "rectangle", "circle", "mask")
POINT_TYPES = ("point", "points")
BACKGROUND_LABEL = "_background_"  # A polygon can have no hole, so users draw one with this label.


def find_files(files: AnnotationFiles) -> list[str]:
    """Return the JSON files that have `shapes`, with any broken ones named after an image."""
    names = files.filter_by_ending(".json")
    valid_files = {name for name in names if has_list(files.read_json_object(name), "shapes")}
    # A broken file must be reported. Otherwise its image would seem to have no annotation.
    broken_files = {
        name
        for name in names
        if files.find_json_error(name) and files.images.has_matching_stem(name)
    }
    return sorted(valid_files | broken_files) if valid_files else []


def read(files: AnnotationFiles, names: list[str]) -> ReadResult:
    """Read LabelMe files into annotated images, one file at a time."""
    return ReadResult(_read_image(files, name) for name in names)


def _read_image(files: AnnotationFiles, name: str) -> AnnotatedImage:
    """Return one file's image and shapes. The image is found by stem, or else by `imagePath`."""
    path = str(files.root / name)
    document = files.read_json_object(name)
    image_name = get_stem(name)
    if not files.images.has_matching_stem(name):
        image_name = str(parse_value(document, "imagePath") or image_name)

    image = files.find_image(image_name, name, path)
    with record_parsing_errors(image, path):
        if error := files.find_json_error(name):
            raise error
        stated_size = [parse_value(document, key) or 0 for key in ("imageWidth", "imageHeight")]
        width, height = parse_numbers(stated_size)
        image.size = width, height
        image.shapes = _read_shapes(files, parse_value(document, "shapes"), image)
        if files.outline_use == "objects":
            image.shapes = _cut_holes(files, image)
    return image


def _cut_holes(files: AnnotationFiles, image: AnnotatedImage) -> list[Shape]:
    """Return an image's objects, each without the smaller shapes of background that lie on it."""
    objects = [shape for shape in image.shapes if shape.label != BACKGROUND_LABEL]
    backgrounds = [shape for shape in image.shapes if shape.label == BACKGROUND_LABEL]
    if not backgrounds:
        return objects
    width, height = map(int, image.size)
    files.require_mask_size(width, height)

    def get_outline(shape: Shape) -> Any:
        """Return a shape's outline, which for a rectangle is its corners."""
        return shape.outline or [compute_corners(shape.box)]

    for position, shape in enumerate(objects):
        area = compute_area(np.array(shape.box))
        holes = [hole for hole in backgrounds if compute_area(np.array(hole.box)) < area]
        if holes:
            rest = outlines.subtract(get_outline(shape), [*map(get_outline, holes)], height, width)
            objects[position] = shape._replace(box=outlines.compute_rle_box(rest), outline=rest)
    return objects


def _read_shapes(
    files: AnnotationFiles, entries: list[dict[str, Any]], image: AnnotatedImage
) -> list[Shape]:
    """Return a `Shape` for each object in `shapes`, and report the entries that are not regions."""
    parts_by_object: dict[object, list[Shape]] = defaultdict(list)
    region_groups = set()
    other_entries = []
    for position, entry in enumerate(entries):
        shape_type = str(entry.get("shape_type") or "polygon").strip().lower()
        group_id = entry.get("group_id")
        if files.leftovers.is_left_out(shape_type):
            files.leftovers.count_left_out(
                f"shape(s) of the type {shape_type}", BY_LEAVE_OUT, image.where
            )
        elif shape_type in REGION_TYPES:
            shape = _read_region(files, entry, shape_type, image)
            # The outlines of one group that share a label are parts of one object.
            part_types = (list, dict) if files.outline_use == "objects" else list
            is_part = group_id is not None and isinstance(shape.outline, part_types)
            object_key = (shape.label, group_id) if is_part else position
            parts_by_object[object_key].append(shape)
            region_groups.add(group_id)
        else:
            other_entries.append((shape_type, entry))
    shapes = [join_parts(parts) for parts in parts_by_object.values()]

    region_groups.discard(None)
    for shape_type, entry in other_entries:
        belongs_to_object = entry.get("group_id") in region_groups
        if shape_type in POINT_TYPES and belongs_to_object:
            files.leftovers.count_left_out(
                "key point(s)", "because they belong to an object", image.where
            )
        else:
            cause = f"it has a shape of the type {shape_type}, which is not a box or a region."
            files.leftovers.reject_unread(shape_type, cause, image.where, "Draw it as a polygon.")
    return shapes


def _read_region(
    files: AnnotationFiles, entry: dict[str, Any], shape_type: str, image: AnnotatedImage
) -> Shape:
    """Convert a polygon, rectangle, circle or mask entry to a `Shape`."""
    points = parse_numbers([value for point in entry["points"] for value in point])
    label = str(entry["label"] or "").strip()
    if not label:
        raise make_annotation_error("a shape has no label.")

    if shape_type == "rectangle":
        _reject_rotation(files, entry, image)
    elif shape_type == "circle":
        radius = math.dist(points[:2], points[2:])  # from the centre to a point on the edge
        points = compute_ellipse(points[0], points[1], radius, radius)
    box = compute_bounding_box(points)

    outline: Any = None
    if shape_type == "mask":
        if files.needs_outlines:
            outline = _read_mask(files, entry, box[:2], image)
    elif shape_type != "rectangle" and len(points) >= MIN_POLYGON_VALUES:
        outline = [points]

    is_crowd = is_flag_set(entry.get("difficult")) or label == IGNORE_LABEL
    return Shape(label, box, is_crowd, outline)


def _reject_rotation(files: AnnotationFiles, entry: dict[str, Any], image: AnnotatedImage) -> None:
    """Report an error if a rectangle has a nonzero angle, because its convention is unknown."""
    for key in ("angle", "rotation"):
        if is_nonzero(entry.get(key)):
            cause = f"a rectangle has the key `{key}`, whose unit and pivot differ between tools."
            files.leftovers.reject_unread(key, cause, image.where, "Draw it as a polygon.")


def _read_mask(
    files: AnnotationFiles,
    entry: dict[str, Any],
    top_left: tuple[float, ...],
    image: AnnotatedImage,
) -> dict[str, Any]:
    """Return the run lengths of a shape that holds a PNG, whose corner is at (x, y) `top_left`."""
    if not entry.get("mask") or not all(image.size):
        raise make_annotation_error(
            "a shape of the type mask needs its `mask`, an imageWidth and an imageHeight."
        )

    decoder = Decoder(max_pixels=files.settings.max_pixels)
    is_inside = decoder.read_with_pillow(
        base64.b64decode(entry["mask"]), lambda png, _: np.asarray(png.convert("L")) > 0
    )
    left, top = map(int, top_left)
    width, height = map(int, image.size)
    return outlines.to_run_lengths(is_inside, top, left, height, width)


FORMAT = AnnotationFormat(
    title="LabelMe's JSON",
    find_files=find_files,
    read=read,
    settings=("stated_size",),
    has_true_sizes=True,
    paints_boxes=True,
)
