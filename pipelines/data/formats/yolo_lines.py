"""The lines of YOLO's label files, and what the numbers after a line's first four may mean."""

import re

import numpy as np

from pipelines.data.formats.base import BoxFormat, Shape, around, bad, numbers, to_box
from pipelines.data.leftovers import Leftovers

# Possessive quantifiers never give back what they matched, so a search takes linear time.
LINE = re.compile(rb"^[^\w\n]*+\d++(?:\.0*+)?+(?:[ \t,]++[-+.\deE]++){4,}+[ \t,]*+$", re.M)
FURTHEST = 1.5  # A coordinate past this is in pixels.
BOX_FIRST = "set dataset.box_format=cxcywh, which reads the box and leaves out the rest."
LINES_EXAMINED, MANY_LINES = 500, 10
MOST_KEY_POINTS = 200


def parse_line(
    line: str,
    class_names: dict[int, str],
    box_format: BoxFormat | None,
    leftovers: Leftovers,
    path: str,
) -> Shape:
    """Return a line's shape. With no `box_format`, a line of over five values is a polygon."""
    number, *values = numbers(line.split())
    if number != int(number) or number < 0 or (class_names and number not in class_names):
        highest = max(class_names, default="N")
        raise bad(f"{number:g} is not the number of a class, from 0 to {highest}.")
    label = class_names.get(int(number), str(int(number)))
    if len(values) < 4:
        raise bad("a line is a class, and then a box's centre, width and height, or a polygon.")
    if len(values) > 4 and box_format not in (None, "polygon"):
        leftovers.count("line end(s)", "by kpt_shape or dataset.box_format", path)
        values = values[:4]
    elif len(values) == 5:
        if not 0 <= values[4] <= 1:
            cause = f"the {values[4]:g} after its box is no score. It may be an angle or an id."
            raise bad(f"{cause} Write a rotated box as its four corners, or {BOX_FIRST}")
        leftovers.count("score(s) after a box", "as every line counts as true", path)
        values = values[:4]
    is_far = max(map(abs, values)) > FURTHEST
    if len(values) > 4 and (is_far or len(values) % 2):
        cause = "its numbers are pixels, or key points with no kpt_shape in data.yaml."
        raise bad(f"{cause} A polygon is pairs of normalized x and y. For key points, {BOX_FIRST}")
    if is_far:
        raise bad("its numbers are pixels. Divide them by the image's width and height.")
    if len(values) > 4:
        return Shape(label, around(values), outline=[values])
    return Shape(label, to_box(values, "cxcywh" if box_format in (None, "polygon") else box_format))


def may_be_key_points(polygons: list[list[float]]) -> bool:
    """Return whether lines that were read as polygons could well be boxes with key points.

    They could if most have their other points inside the box that their first four numbers
    would be. A small polygon often has that too, so many must also be odd as polygons.
    """
    has_equal_counts = len(set(map(len, polygons))) == 1
    # One key point makes a triangle, which cannot cross itself. But few sets have only triangles.
    are_all_triangles = {len(polygon) for polygon in polygons} == {6}
    are_all_triangles &= len(set(map(tuple, polygons))) >= MANY_LINES
    fitting = odd = 0
    for polygon in polygons:
        values = np.array(polygon)
        if len(values) > 4 + 3 * MOST_KEY_POINTS:
            continue
        centre, size, rest = values[:2], values[2:4], values[4:]
        readings = [rest.reshape(-1, 2)]
        has_flags = len(rest) % 3 == 0 and np.isin(rest[2::3], (0, 1)).all()
        if len(rest) % 3 == 0:  # Each point may have a visibility or a score.
            triples = rest.reshape(-1, 3)
            readings.append(triples[triples[:, 2] > 0, :2])
        # A missing point is written as zeros or as -1.
        present = [points[(points > 0).any(axis=1)] for points in readings]
        if any(_is_inside(points, centre, size) for points in present):
            fitting += 1
            has_spike = not _is_inside(size[None], centre, size)  # The size would be a vertex.
            is_tangled = has_equal_counts and _crosses_itself(values.reshape(-1, 2))
            odd += bool(has_spike or is_tangled or has_flags or (rest == -1).any())
    if are_all_triangles and fitting > 0.9 * len(polygons):
        return True
    return fitting > 0.5 * len(polygons) and odd > 0.3 * len(polygons)


def _is_inside(points: np.ndarray, centre: np.ndarray, size: np.ndarray) -> bool:
    """Return whether nine in ten of [count, 2] points lie in a box, or just beside it."""
    is_near = (np.abs(points - centre) <= 0.6 * size).all(axis=1)
    return bool((size > 0).all() and is_near.sum() >= 0.9 * len(points))


def _crosses_itself(vertices: np.ndarray) -> bool:
    """Return whether any two edges of a polygon of [count, 2] vertices cross."""
    ends = np.roll(vertices, -1, axis=0)
    directions = (ends - vertices)[:, None]

    def sides(points: np.ndarray) -> np.ndarray:
        """[edges, points]: positive on an edge's one side, and negative on its other."""
        offsets = points[None] - vertices[:, None]
        return directions[..., 0] * offsets[..., 1] - directions[..., 1] * offsets[..., 0]

    straddles = sides(vertices) * sides(ends) < -1e-14
    return bool((straddles & straddles.T).any())
