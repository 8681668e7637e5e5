"""Parsing the lines of YOLO's label files, and telling polygons from boxes with key points."""

import re

import numpy as np

from pipelines.data.formats.base import (
    BoxFormat,
    Shape,
    compute_bounding_box,
    make_annotation_error,
    parse_numbers,
    to_box,
)
from pipelines.data.leftovers import Leftovers

# A class index and four or more numbers. Possessive quantifiers keep the search in linear time.
LABEL_LINE = re.compile(rb"^[^\w\n]*+\d++(?:\.0*+)?+(?:[ \t,]++[-+.\deE]++){4,}+[ \t,]*+$", re.M)
MAX_NORMALIZED_COORDINATE = 1.5  # A larger coordinate must be in pixels.
BOX_ONLY_REMEDY = "set dataset.box_format=cxcywh, which reads the box and leaves out the rest."
MAX_EXAMINED_LINES = 500  # of one folder, in the search for key points
MIN_DISTINCT_TRIANGLES = 10  # With fewer, a set of only triangles is not suspicious.
MAX_KEY_POINTS = 200


def parse_line(
    line: str,
    class_names: dict[int, str],
    box_format: BoxFormat | None,
    leftovers: Leftovers,
    path: str,
) -> Shape:
    """Parse one line of a label file into a `Shape`, or raise a `DataError`.

    Unless `box_format` says that it is a box, a line with more than five values after its class is
    a polygon. Values that are dropped, such as a score, are counted in `leftovers`.
    """
    class_index, *values = parse_numbers(line.split())
    is_whole_number = class_index == int(class_index) and class_index >= 0
    if not is_whole_number or (class_names and class_index not in class_names):
        max_index = max(class_names, default="N")
        raise make_annotation_error(f"{class_index:g} is not a class index from 0 to {max_index}.")
    label = class_names.get(int(class_index), str(int(class_index)))

    if len(values) < 4:
        raise make_annotation_error(
            "the line is too short. It needs a class index, and then either a box's centre, width "
            "and height, or a polygon."
        )
    if len(values) > 4 and box_format not in (None, "polygon"):
        leftovers.count_left_out(
            "set(s) of numbers after a box", "by kpt_shape or dataset.box_format", path
        )
        values = values[:4]
    elif len(values) == 5:
        score = values[4]
        if not 0 <= score <= 1:
            raise make_annotation_error(
                f"the {score:g} after its box is not a score. It may be an angle or an id. Write a "
                f"rotated box as its four corners, or {BOX_ONLY_REMEDY}"
            )
        leftovers.count_left_out(
            "score(s) after a box", "because every line counts as ground truth", path
        )
        values = values[:4]

    is_in_pixels = max(map(abs, values)) > MAX_NORMALIZED_COORDINATE
    if len(values) > 4:
        if is_in_pixels or len(values) % 2:
            raise make_annotation_error(
                "its numbers are pixels, or key points with no kpt_shape in data.yaml. A polygon "
                f"is pairs of normalized x and y. For key points, {BOX_ONLY_REMEDY}"
            )
        return Shape(label, compute_bounding_box(values), outline=[values])

    if is_in_pixels:
        raise make_annotation_error(
            "its numbers are pixels. Divide them by the image's width and height."
        )
    if box_format in (None, "polygon"):
        return Shape(label, to_box(values, "cxcywh"))
    return Shape(label, to_box(values, box_format))


def may_be_key_points(polygons: list[list[float]]) -> bool:
    """Return whether lines that were read as polygons could well be boxes with key points.

    For that, most lines must have their other points inside the box that their first four numbers
    would be. That is often true of a small polygon too, so many must also be unlikely as polygons.
    """
    lengths = {len(polygon) for polygon in polygons}
    have_equal_lengths = len(lengths) == 1

    fitting_count = 0
    unlikely_polygon_count = 0
    for polygon in polygons:
        values = np.array(polygon)
        if len(values) <= 4 + 3 * MAX_KEY_POINTS and _has_key_points_inside_box(values):
            fitting_count += 1
            if _is_unlikely_polygon(values, check_crossing=have_equal_lengths):
                unlikely_polygon_count += 1

    # One key point makes a triangle, which cannot cross itself. But few sets have only triangles.
    are_all_triangles = lengths == {6} and len(set(map(tuple, polygons))) >= MIN_DISTINCT_TRIANGLES
    if are_all_triangles and fitting_count > 0.9 * len(polygons):
        return True
    return fitting_count > 0.5 * len(polygons) and unlikely_polygon_count > 0.3 * len(polygons)


def _has_key_points_inside_box(values: np.ndarray) -> bool:
    """Return whether a line's values, read as a cxcywh box and key points, have them in the box."""
    centre, size, key_point_values = values[:2], values[2:4], values[4:]
    interpretations = [key_point_values.reshape(-1, 2)]
    if len(key_point_values) % 3 == 0:  # Each point may also have a visibility or a score.
        triples = key_point_values.reshape(-1, 3)
        is_visible = triples[:, 2] > 0
        interpretations.append(triples[is_visible, :2])

    for points in interpretations:
        is_present = (points > 0).any(axis=1)  # A missing point is written as zeros or as -1.
        if _is_inside_box(points[is_present], centre, size):
            return True
    return False


def _is_unlikely_polygon(values: np.ndarray, check_crossing: bool) -> bool:
    """Return whether a line's values have a spike, crossing edges, or the marks of key points."""
    centre, size, key_point_values = values[:2], values[2:4], values[4:]
    # In a polygon, the box's size would be the second vertex.
    has_spike = not _is_inside_box(size[None], centre, size)
    has_crossing = check_crossing and _is_self_intersecting(values.reshape(-1, 2))
    has_visibility_flags = (
        len(key_point_values) % 3 == 0 and np.isin(key_point_values[2::3], (0, 1)).all()
    )
    has_missing_points = (key_point_values == -1).any()
    return bool(has_spike or has_crossing or has_visibility_flags or has_missing_points)


def _is_inside_box(points: np.ndarray, centre: np.ndarray, size: np.ndarray) -> bool:
    """Return whether at least 90% of [count, 2] points are inside a box, or just outside it."""
    is_near = (np.abs(points - centre) <= 0.6 * size).all(axis=1)
    return bool((size > 0).all() and is_near.sum() >= 0.9 * len(points))


def _is_self_intersecting(vertices: np.ndarray) -> bool:
    """Return whether any two edges of a polygon with [count, 2] vertices cross."""
    next_vertices = np.roll(vertices, -1, axis=0)
    directions = (next_vertices - vertices)[:, None]

    def compute_cross_products(points: np.ndarray) -> np.ndarray:
        """Return [edges, points] values, whose sign tells which side of an edge a point is on."""
        offsets = points[None] - vertices[:, None]
        return directions[..., 0] * offsets[..., 1] - directions[..., 1] * offsets[..., 0]

    # Two edges cross if each has its two ends on opposite sides of the other.
    straddles = compute_cross_products(vertices) * compute_cross_products(next_vertices) < -1e-14
    return bool((straddles & straddles.T).any())
