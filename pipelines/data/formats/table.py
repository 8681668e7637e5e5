"""A table with a row for each box. A row with no box names an image that has none."""

import re
from collections import defaultdict
from contextlib import suppress

import numpy as np

from pipelines.core.errors import UserError, collecting
from pipelines.core.names import some
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    Reading,
    Shape,
    around,
    bad,
    faults_at,
    is_set,
    numbers,
)
from pipelines.data.formats.files import AnnotationFiles, BoxFormat
from pipelines.data.layouts.rows import TABLE_ENDINGS, Rows
from pipelines.data.splits.folders import split_of_file
from pipelines.data.splits.stated import SPLIT_COLUMN, find_split_column, stated_by_tables
from pipelines.io.cells import Syntax
from pipelines.io.text import MAX_LINE_LENGTH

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
    "classlabel",
    "class",
    "label",
    "category",
)
CLASS += ("species", "name", "classid", "labelid", "categoryid", "labels", "cls", "target")
NO_CLASS = re.compile(r"width|height|area|score|conf|index|unnamed|(^|_)id$|^[wh]$", re.I)
CROWD = ("iscrowd", "crowd", "difficult", "isgroupof", "ignore")
NO_BOX = ("", "nan", "[]", "none", "null")
UNNAMED = "object"


def find_files(files: AnnotationFiles) -> list[str]:
    """Not a sample submission, nor the table that `predict` writes beside its JSON."""
    found, twins = (
        [],
        {name.removesuffix("coco.json") + "csv" for name in files.ending_in("coco.json")},
    )
    for name in (
        k
        for k in files.ending_in(*TABLE_ENDINGS)
        if "submission" not in k.lower() and k not in twins
    ):
        with suppress(UserError), collecting():
            found += [name] * bool(_box_columns(_rows(files, name))[1])
    return found


def why_no_boxes(files: AnnotationFiles) -> str:
    """Return why the first table holds no boxes, or "" if there is no table."""
    for name in files.ending_in(*TABLE_ENDINGS):
        mend = "Name a box's xmin, ymin, xmax and ymax, or x, y, w and h."
        return f" {_rows(files, name).listing} {mend}"
    return ""


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    settings, group = files.settings, files.settings.group_column
    found: dict[tuple[str | None, str], AnnotatedImage] = {}
    owners: dict[tuple[str | None, str], str] = {}
    for name in names:
        rows = _rows(files, name)
        boxes, about = _boxes(rows, settings.box_format)
        is_normalized = bool(np.nanmax(boxes, initial=0) <= 1.5)
        images = _image_column(rows, files)
        labels, sizes = _label_column(rows, settings.label_column, {images, group}), _sizes(rows)
        about = f"images from {images}; {about}; classes from {labels or 'none'}"
        keys = [images, labels, _first(rows, CROWD), group if group in rows.names else None]
        columns = [rows.column(key or "").tolist() for key in keys]
        columns.append(stated_by_tables(rows, find_split_column(rows, rows.names)))
        for row, (image, label, crowd, own_group, split) in enumerate(zip(*columns, strict=True)):
            with faults_at(where := rows.fault(row, "").where):
                key = split, files.images.find(image, name)
                if owners.setdefault(key, name) != name:
                    both = f"{owners[key]} and {name} in {files.root} both have {image}."
                    raise UserError(f"{both} Choose with dataset.annotations=[FILE,...].")
                new = AnnotatedImage(
                    key[1], where, [], key[0], is_normalized, sizes[row], own_group
                )
                shapes = found.setdefault(key, new).shapes
                if not np.isnan(boxes[row]).any():
                    if labels and not label:
                        raise bad(f"it has a box and no {labels}.")
                    label = re.sub(r"^(\d+)\.0$", r"\1", label) or UNNAMED
                    shapes.append(Shape(label, around(boxes[row].tolist()), is_set(crowd)))
    return Reading(list(found.values()), (), f", {some(names)}.\nColumns: {about}")


def _rows(files: AnnotationFiles, name: str) -> Rows:
    return Rows({split_of_file(name): [files.root / name]}, Syntax(), MAX_LINE_LENGTH)


def _label_column(rows: Rows, given: str | None, taken: set[str | None]) -> str | None:
    if given:
        if given not in (*rows.names, "none"):
            raise UserError(f"{rows.listing} None is dataset.label_column={given}.")
        return given if given in rows.names else None
    if usual := [k for k in map(_plain(rows).get, CLASS) if k and k not in taken]:
        return usual[0]
    taken = {*taken, *_box_columns(rows)[1], _first(rows, CROWD)}
    free = [
        k for k in rows.names if not (k in taken or NO_CLASS.search(k) or SPLIT_COLUMN.fullmatch(k))
    ]
    if likely := [name for name in free if len({*rows.column(name).tolist()} - {""}) > 1]:
        mend = f"Set dataset.label_column={' or '.join(likely[:9])}, or none if all are of one."
        raise UserError(f"{rows.listing} Which has the boxes' classes? {mend}")
    return None


def _sizes(rows: Rows) -> list[tuple[float, float]]:
    """Each image's, as the table states it, or zeros."""
    names = [_first(rows, (f"image{k}", f"img{k}", k)) for k in ("width", "height")]
    columns = (rows.column(k if k and k not in _box_columns(rows)[1] else "") for k in names)
    width, height = ([float(k) if k.isdecimal() else 0 for k in own.tolist()] for own in columns)
    return list(zip(width, height, strict=True))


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


def _image_column(rows: Rows, files: AnnotationFiles) -> str:
    """The one whose cells name most different images."""
    counts = defaultdict(int)
    for name in (name for name in rows.names if name not in _box_columns(rows)[1]):
        cells = {cell.replace("\\", "/") for cell in rows.column(name)[:1000].tolist()}
        known = sum(files.images.knows(cell) for cell in cells)
        is_usual = bool(re.search(r"im(age|g)|file|path|frame", name, re.I))
        counts[name] = 1000 * known if is_usual else known * (2 * known > len(cells))
    if not any(counts.values()):
        raise UserError(f"{rows.listing} None names the images in {files.root}.")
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


FORMAT = AnnotationFormat(title="a table of boxes", find_files=find_files, read=read)
