"""The reader of Label Studio's JSON export. Its coordinates are percentages of the image's size."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipelines.core.fields.boxes import compute_iou
from pipelines.data.formats.base import (
    IGNORE_LABEL,
    MIN_POLYGON_VALUES,
    AnnotatedImage,
    AnnotationFormat,
    ReadResult,
    Shape,
    compute_bounding_box,
    compute_ellipse,
    make_annotation_error,
    parse_numbers,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.formats.label_studio_tasks import PREDICTIONS_ONLY, Json, read_tasks
from pipelines.data.leftovers import BY_LEAVE_OUT
from pipelines.io import brushes, outlines

REGION_TYPES = ("rectangle", "polygon", "ellipse", "brush")  # Each also has a form with "labels".
CHOICE_TYPES = ("choices", "taxonomy")
NOTE_TYPES = ("textarea", "rating", "number", "datetime", "relation")
MIN_AGREEING_IOU = 0.8  # Two people never draw exactly the same shape.


def find_files(files: AnnotationFiles) -> list[str]:
    """Return the JSON files that list tasks with `annotations`."""
    return _find_task_lists(files, rb"annotations|completions")


def explain_unconfirmed_predictions(files: AnnotationFiles) -> str:
    """Return advice if the root has a file of tasks with predictions, or else ""."""
    names = _find_task_lists(files, rb"predictions")
    return f"{names[0]} has only predictions. {PREDICTIONS_ONLY}" if names else ""


def _find_task_lists(files: AnnotationFiles, key: bytes) -> list[str]:
    """Return the JSON files that are lists of tasks, in which some task has a list at this key."""
    patterns = rb'"data"\s*:\s*\{', rb'"(%s)"\s*:\s*\[' % key

    def is_task_list(name: str) -> bool:
        """Return whether a file starts as a list of objects, and has the keys of a task."""
        if not re.match(rb"[^\w{]*\[\s*\{", files.read_head(name)):
            return False
        content = (files.root / name).read_bytes().replace(b"\0", b"")
        return all(re.search(pattern, content) for pattern in patterns)

    return list(filter(is_task_list, files.filter_by_ending(".json")))


def read(files: AnnotationFiles, names: list[str]) -> ReadResult:
    """Read the rectangles, polygons, ellipses and brushes of the submitted annotations."""
    return ReadResult(read_tasks(files, names, _add_shapes, _have_same_shapes))


def read_labels(files: AnnotationFiles, names: list[str]) -> Iterator[AnnotatedImage]:
    """Read the choices of the submitted annotations, which label whole images."""
    return read_tasks(files, names, _add_choices, lambda a, b: a.labels == b.labels)


def _group_by_region(
    files: AnnotationFiles, results: list[Json], image: AnnotatedImage
) -> list[list[Json]]:
    """Return the results of each region or choice, without notes and those that are left out."""
    groups = defaultdict(list)
    for position, result in enumerate(results):
        if result["type"] in NOTE_TYPES:
            what = f"result(s) of the type {result['type']}"
            files.leftovers.count_left_out(what, "because they are no labels", image.where)
        elif any(files.leftovers.is_left_out(result.get(key, "")) for key in ("type", "from_name")):
            files.leftovers.count_left_out("result(s)", BY_LEAVE_OUT, image.where)
        elif result.get("item_index"):
            raise make_annotation_error("it has several images. Make a task for each.")
        else:
            # A region's shape and its label may be two results, which then have one id and place.
            place = repr([result["value"].get(key) for key in ("x", "y", "points", "rle")])
            groups[result.get("id", position), place].append(result)
    return list(groups.values())


def _add_choices(files: AnnotationFiles, results: list[Json], image: AnnotatedImage) -> None:
    """Give an image the labels that were chosen for all of it, under each control's name."""
    for group in _group_by_region(files, results, image):
        if not all(result["type"] in CHOICE_TYPES for result in group):
            files.leftovers.count_left_out("shape(s)", "because they label no image", image.where)
            continue
        for result in group:
            labels = image.labels.get(result["from_name"], []) + _list_labels(result)
            image.labels[result["from_name"]] = sorted(labels)


def _add_shapes(files: AnnotationFiles, results: list[Json], image: AnnotatedImage) -> None:
    """Give an image a shape for each region, and report the results that are not regions."""
    for group in _group_by_region(files, results, image):
        regions = [item for item in group if item["type"].removesuffix("labels") in REGION_TYPES]
        if regions:
            image.shapes.append(_read_region(files, regions[0], _choose_label(group), image))
        elif all(result["type"] in CHOICE_TYPES for result in group):
            files.leftovers.count_left_out("choice(s)", "because they have no shape", image.where)
        else:
            shape_type = group[0]["type"]
            cause = f"it has a result of the type {shape_type}, which is not a box or a region."
            files.leftovers.reject_unread(shape_type, cause, image.where, "Draw it as a polygon.")


def _list_labels(result: Json) -> list[str]:
    """Return the labels in a result. A taxonomy's are the paths of its chosen entries."""
    values = result["value"].get(result["type"], [])
    return ["/".join(item) if isinstance(item, list) else str(item).strip() for item in values]


def _choose_label(group: list[Json]) -> str:
    """Return the class of the region that these results describe. Raise unless it has one.

    A choice for a region is an attribute, such as "occluded", unless the region has no label.
    """
    labelled = [result for result in group if result["type"].endswith("labels")]
    labels = list(dict.fromkeys(name for item in labelled or group for name in _list_labels(item)))
    if not labels or not labels[0]:
        raise make_annotation_error("a region has no label. Give it one, and export again.")
    if len(labels) > 1:
        raise make_annotation_error(
            f"a region has the labels {', '.join(labels)}. Keep one, or name the control that does "
            "not give its class in dataset.leave_out."
        )
    return labels[0]


def _read_region(files: AnnotationFiles, result: Json, label: str, image: AnnotatedImage) -> Shape:
    """Convert a rectangle, polygon, ellipse or brush to a `Shape` in normalized coordinates."""
    image.is_normalized = True
    stated_size = [result.get(key) or 0 for key in ("original_width", "original_height")]
    width, height = parse_numbers(stated_size)
    if width and height:
        image.size = width, height

    shape_type = result["type"].removesuffix("labels")
    value = result["value"]
    outline: Any = None
    if shape_type == "brush":
        files.require_mask_size(width, height)
        is_inside = brushes.decode_brush(value["rle"], int(height), int(width))
        outline = outlines.to_run_lengths(is_inside, 0, 0, int(height), int(width))
        points = np.reshape(outlines.compute_rle_box(outline), (2, 2)) / (width, height)
    elif shape_type == "polygon":
        numbers = parse_numbers([number for point in value["points"] for number in point])
        points = np.reshape(numbers, (-1, 2)) / 100
    else:
        points = _read_rotated_points(value, shape_type, width, height)

    if shape_type in ("polygon", "ellipse") and points.size >= MIN_POLYGON_VALUES:
        outline = [points.ravel().tolist()]
    box = compute_bounding_box(points.ravel().tolist())
    return Shape(label, box, label == IGNORE_LABEL, outline)


def _read_rotated_points(value: Json, shape_type: str, width: float, height: float) -> np.ndarray:
    """Return a rectangle's corners or an ellipse's outline, as normalized [points, 2].

    Each turns clockwise about its `x` and `y`, which are a rectangle's top left corner and an
    ellipse's centre. It turns in pixels, and not in percentages.
    """
    x, y, degrees = parse_numbers([value["x"], value["y"], value.get("rotation") or 0])
    if degrees and not (width and height):
        raise make_annotation_error("a rotated shape needs its original_width and original_height.")
    pixels_per_percent = np.array([width or 1, height or 1]) / 100

    if shape_type == "ellipse":
        radii = parse_numbers([value["radiusX"], value["radiusY"]]) * pixels_per_percent
        offsets = np.reshape(compute_ellipse(0, 0, radii[0], radii[1], degrees), (-1, 2))
    else:
        size = parse_numbers([value["width"], value["height"]]) * pixels_per_percent
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        offsets = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size @ [[cos, sin], [-sin, cos]]
    return np.asarray((offsets / pixels_per_percent + (x, y)) / 100)


def _have_same_shapes(first: AnnotatedImage, second: AnnotatedImage) -> bool:
    """Return whether each shape of one annotation has a close one of its class in the other."""
    from scipy.optimize import linear_sum_assignment

    if len(first.shapes) != len(second.shapes):
        return False
    width, height = map(int, first.size if all(first.size) else (1000, 1000))

    def are_close(a: Shape, b: Shape) -> bool:
        """Return whether two shapes have one class, and nearly the same box and outline."""
        if a == b:
            return True
        if a.label != b.label or compute_iou(np.array(a.box), np.array(b.box)) < MIN_AGREEING_IOU:
            return False
        if not (a.outline and b.outline):
            return True
        in_pixels = [outlines.to_pixels(shape.outline, height, width) for shape in (a, b)]
        return outlines.compute_iou(in_pixels[0], in_pixels[1], height, width) >= MIN_AGREEING_IOU

    is_close = np.array([[are_close(a, b) for b in second.shapes] for a in first.shapes])
    return not is_close.size or bool(is_close[linear_sum_assignment(is_close, True)].all())


FORMAT = AnnotationFormat(
    title="Label Studio's JSON",
    find_files=find_files,
    read=read,
    read_labels=read_labels,
    settings=("stated_size", "disagreements"),
    lists_empty_images=True,
    has_true_sizes=True,
)
