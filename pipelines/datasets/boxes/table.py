"""A table with a row for each box. A row with no box names an image that has none."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Literal

import numpy as np

from pipelines.core.errors import UserError, collecting
from pipelines.core.names import some, split_in
from pipelines.datasets.boxes.base import (
    Annotated,
    Reading,
    Shape,
    around,
    bad,
    faults_at,
    is_set,
    numbers,
)
from pipelines.datasets.boxes.tree import Tree, split_of
from pipelines.datasets.layouts.rows import Rows
from pipelines.datasets.layouts.tables import ENDINGS, SPLIT_COLUMN
from pipelines.io.cells import Syntax
from pipelines.io.text import MAX_LINE_LENGTH

TITLE = "a table of boxes"
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
# Columns' names are in lower case, without marks, and without a first word such as bbox.
SIDES = ("w", "h"), ("width", "height")  # which may be the image's, so they come last
COLUMNS: dict[BoxFormat | None, list[tuple[str, ...]]] = {
    "xyxy": [
        *(("xmin", "ymin", "xmax", "ymax"), ("minx", "miny", "maxx", "maxy")),
        *(("x0", "y0", "x1", "y1"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom")),
    ],
    "cxcywh": [
        (*centre, *sides)
        for centre in (("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery"))
        for sides in SIDES
    ],
    "xywh": [(*at, *sides) for at in (("xmin", "ymin"), ("left", "top")) for sides in SIDES],
    None: [*(("x", "y", *sides) for sides in SIDES), ("bbox",), ("box",), ("boundingbox",)],
}
CLASS: tuple[str, ...] = (
    "classname",
    "labelname",
    "categoryname",
    "class",
    "label",
    "category",
    "name",
)
CLASS += ("classid", "labelid", "categoryid", "labels")
CROWD = ("iscrowd", "crowd", "difficult", "isgroupof", "ignore")
NO_BOX = ("", "nan", "[]", "none", "null")
UNNAMED = "object"


def files(tree: Tree) -> list[str]:
    """Not a sample submission, nor the table that `predict` writes beside its JSON."""
    found, twins = [], {name.removesuffix("coco.json") + "csv" for name in tree.ending("coco.json")}
    for name in (
        k for k in tree.ending(*ENDINGS) if "submission" not in k.lower() and k not in twins
    ):
        with suppress(UserError), collecting():
            found += [name] * bool(_box_columns(_rows(tree, name))[1])
    return found


def read(tree: Tree, names: list[str], given: BoxFormat | None, group: str | None) -> Reading:
    found: dict[tuple[str | None, str], Annotated] = {}
    owners: dict[tuple[str | None, str], str] = {}
    for name in names:
        rows = _rows(tree, name)
        boxes, about = _boxes(rows, given)
        is_relative = bool(np.nanmax(boxes, initial=0) <= 1.5)
        images, labels = _image_column(rows, tree), _first(rows, CLASS)
        labels = None if labels == images else labels
        about = f"images from {images}; {about}; classes from {labels or 'none'}"
        splits = next(filter(SPLIT_COLUMN.fullmatch, rows.names), None)
        keys = [images, labels, _first(rows, CROWD), splits, group if group in rows.names else None]
        columns = [rows.column(key or "").tolist() for key in keys]
        for row, (image, label, crowd, split, own_group) in enumerate(zip(*columns, strict=True)):
            with faults_at(where := rows.fault(row, "").where):
                key = split_in(split) or split_of(name, with_name=True), tree.image(image, name)
                if owners.setdefault(key, name) != name:
                    both = f"{owners[key]} and {name} in {tree.root} both have {image}."
                    raise UserError(f"{both} Choose with dataset.annotations=[FILE,...].")
                new = Annotated(key[1], where, [], key[0], is_relative, group=own_group)
                shapes = found.setdefault(key, new).shapes
                if not np.isnan(boxes[row]).any():
                    if labels and not label:
                        raise bad(f"it has a box and no {labels}.")
                    label = re.sub(r"^(\d+)\.0$", r"\1", label) or UNNAMED
                    shapes.append(Shape(label, around(boxes[row].tolist()), is_set(crowd)))
    return Reading(list(found.values()), (), f", {some(names)}.\nColumns: {about}")


def _rows(tree: Tree, name: str) -> Rows:
    return Rows({"train": [tree.root / name]}, Syntax(), MAX_LINE_LENGTH)


def _plain(rows: Rows) -> dict[str, str]:
    """Each column by its plain name. The box's own width wins over the image's."""
    names = {
        re.sub(r"[\W_]", "", name.lower()).replace("centre", "center"): name for name in rows.names
    }
    return names | {
        re.sub(r"^b?box(?=.)", "", key): name for key, name in names.items() if "box" in key
    }


def _first(rows: Rows, usual: tuple[str, ...]) -> str | None:
    return next(filter(None, map(_plain(rows).get, usual)), None)


def _box_columns(rows: Rows) -> tuple[BoxFormat | None, list[str]]:
    names = _plain(rows)
    fitting = ((k, own) for k, each in COLUMNS.items() for own in each if names.keys() >= {*own})
    return next(((kind, [names[key] for key in own]) for kind, own in fitting), (None, []))


def _image_column(rows: Rows, tree: Tree) -> str:
    """The one whose cells name most different images."""
    counts = defaultdict(int)
    for name in (name for name in rows.names if name not in _box_columns(rows)[1]):
        cells = {cell.replace("\\", "/") for cell in rows.column(name)[:1000].tolist()}
        known = sum(tree.has_stem(cell) or tree.has_stem(f"{cell}.") for cell in cells)
        is_usual = bool(re.search(r"im(age|g)|file|path|frame", name, re.I))
        counts[name] = known * (1 + 1000 * is_usual) * (2 * known > len(cells))
    if not any(counts.values()):
        raise UserError(f"{rows.listing} None names the images in {tree.root}.")
    return max(counts, key=counts.__getitem__)


def _boxes(rows: Rows, given: BoxFormat | None) -> tuple[np.ndarray, str]:
    """As x0 y0 x1 y1, with NaN for none. Then how they were read."""
    (kind, columns), values = _box_columns(rows), np.full((len(rows), 4), np.nan)
    for row, cells in enumerate(zip(*(rows.column(k).tolist() for k in columns), strict=True)):
        with faults_at(rows.fault(row, "").where):
            if not all(cell.lower() in NO_BOX for cell in cells):
                parts = [cell.replace(",", ".") for cell in cells]
                values[row] = numbers(
                    parts if cells[1:] else re.findall(r"[^][(),;\s\x1f]+", cells[0]), 4
                )
    first, second = values[:, :2], values[:, 2:]
    if not (kind := given or kind):
        could_be_corners = not (columns[1:] or (second < first).any())
        if could_be_corners or np.nanmax(values, initial=0) <= 1.5:
            raise UserError(
                f"What is {some(columns)} in {rows.tables[0].path}? Set dataset.box_format=xyxy "
                "for two corners, xywh for the top left one and a size, or cxcywh for the centre."
            )
        kind = "xywh"
    first = first - second / 2 if kind == "cxcywh" else first
    boxes = values if kind == "xyxy" else np.hstack([first, first + second])
    return boxes, f"boxes from {some(columns)}, as {kind}"
