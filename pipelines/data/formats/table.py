"""A table with a row for each box. A row with no box names an image that has none."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pipelines.core import DataError, caught
from pipelines.core.errors import UserError, collecting
from pipelines.core.names import some
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    BoxFormat,
    Reading,
    Shape,
    bad,
    errors_of,
    is_nonzero,
    is_set,
    numbers,
    stated_side,
    to_box,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.formats.yolo_lines import FURTHEST
from pipelines.data.layouts.rows import TABLE_ENDINGS, Rows
from pipelines.data.leftovers import BY_SETTING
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
ROTATION = re.compile(
    r"(r?b?box|obb)?(angle|rot|rotation|theta|deg|rad)+(deg|degrees|rad|radians)?|degrees|radians"
)
ROTATION_OF_CENTRED_BOX = ("a", "r", "yaw", "orientation")  # These mean other things elsewhere.
# Such as xmin2 or head_xmin, but not norm_xmin, which is the first box in another unit.
SECOND_BOX = re.compile(
    r"([xy](min|max)|b?box)\d+|(?!norm|rel|abs|scale|orig|b?box).+[xy](min|max)"
)
VERTEX = re.compile(r"x(\d{1,4})")


def find_files(files: AnnotationFiles) -> list[str]:
    """Not a sample submission, nor the table that `predict` writes beside its JSON."""
    names = []
    predictions = {name.removesuffix("coco.json") + "csv" for name in files.ending_in("coco.json")}
    files.index.claim(predictions)
    for name in files.ending_in(*TABLE_ENDINGS):
        if "submission" not in name.lower() and name not in predictions:
            with suppress(UserError), collecting():
                if _box_columns(_rows(files, name))[1]:
                    names.append(name)
    return names


def why_no_boxes(files: AnnotationFiles) -> str:
    """Return why the first table holds no boxes, or "" if there is no table."""
    for name in files.ending_in(*TABLE_ENDINGS):
        mend = "Name a box's xmin, ymin, xmax and ymax, or x, y, w and h."
        return f"{_rows(files, name).listing} {mend}"
    return ""


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    images: dict[tuple[str | None, str], AnnotatedImage] = {}
    for name in names:
        table_images, about = _read_table(files, name)
        if repeated := images.keys() & table_images.keys():
            key = min(repeated, key=lambda key: key[1])
            both = f"{images[key].where} and {table_images[key].where} both have {key[1]}."
            raise UserError(f"{both} Choose with dataset.annotations=[FILE,...].")
        images |= table_images
    return Reading(images.values(), (), f", {some(names)}.\nColumns: {about}")


def _read_table(
    files: AnnotationFiles, name: str
) -> tuple[dict[tuple[str | None, str], AnnotatedImage], str]:
    """Return a table's images by their split and path, and in words how its columns were read."""
    settings, rows = files.settings, _rows(files, name)
    for column in list(filter(files.leftovers.is_left_out, rows.names)):
        if column not in CROWD:
            rows.names.remove(column)
            files.leftovers.count("column(s)", BY_SETTING, f"{column} in {name}")
    box_format, box_columns = _choose_box_columns(files, rows)
    values = [_parse_cells(cells, box_format) for cells in _cells(rows, box_columns)]
    parsed = [row for row in values if isinstance(row, list) and row]
    is_normalized = max(map(max, parsed), default=0) <= FURTHEST
    box_format = box_format or _settle_box_format(rows, box_columns, parsed, is_normalized)
    _refuse_other_geometry(files, rows, box_columns, box_format)
    image_column = _image_column(rows, files)
    group_column = settings.group_column if settings.group_column in rows.names else None
    taken = {image_column, group_column, *box_columns}
    label_column, sizes = _label_column(rows, settings.label_column, taken), _sizes(rows)
    splits = stated_by_tables(rows, find_split_column(rows, rows.names))
    columns = [image_column, label_column, _first(rows, CROWD), group_column]
    images: dict[tuple[str | None, str], AnnotatedImage] = {}
    for row, (image_name, label, crowd, group) in enumerate(_cells(rows, columns)):
        where = rows.fault(row, "").where
        new = files.annotated_image(image_name, name, where)
        new.split, new.size, new.group = splits[row], sizes[row], group
        new.is_normalized = is_normalized
        image, numbers_in_row = images.setdefault((new.split, new.path), new), values[row]
        with errors_of(image, where):
            if isinstance(numbers_in_row, DataError):
                raise numbers_in_row
            if numbers_in_row:
                if label_column and not label:
                    raise bad(f"it has a box and no {label_column}.")
                label = re.sub(r"^(\d+)\.0$", r"\1", label) or UNNAMED
                outline = [numbers_in_row] if len(numbers_in_row) >= 6 else None
                box = to_box(numbers_in_row, box_format)
                image.shapes.append(Shape(label, box, is_set(crowd), outline))
    boxes = f"boxes from {some(box_columns, 8)}, as {box_format}"
    return images, f"images from {image_column}; {boxes}; classes from {label_column or 'none'}"


def _cells(rows: Rows, columns: Sequence[str | None]) -> Iterator[tuple[str, ...]]:
    """Yield each row's cells in these columns. A column that is None has empty ones."""
    return zip(*(rows.column(column or "").tolist() for column in columns), strict=True)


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
    width, height = ([float(stated_side(k)) or 0 for k in own.tolist()] for own in columns)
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


def _choose_box_columns(files: AnnotationFiles, rows: Rows) -> tuple[BoxFormat | None, list[str]]:
    """Return the columns of a box, and their format if the settings or their names give it."""
    (by_names, columns), names = _box_columns(rows), _plain(rows)
    if not columns:
        raise UserError(f"{rows.listing} No box is left in them. Correct dataset.leave_out.")
    matches = filter(None, map(VERTEX.fullmatch, names))
    indices = sorted((match[1] for match in matches if f"y{match[1]}" in names), key=int)
    vertices = [names[axis + index] for index in indices for axis in "xy"]
    box_format, path = files.settings.box_format, rows.tables[0].path
    if others := [column for column in vertices if column not in columns]:
        if columns[0] not in vertices or box_format not in (None, "polygon"):
            files.leftovers.count("column(s)", "as the box has its own", some(others), len(others))
        elif box_format or len(indices) == 4:  # These are the corners of a rotated box.
            return "polygon", vertices
        else:
            raise UserError(
                f"{path} has {some(others)} beside {some(columns)}. Set dataset.box_format=polygon "
                "if all are a polygon's vertices, or xyxy if the first four are a box."
            )
    return box_format or by_names, columns


def _parse_cells(cells: Sequence[str], box_format: BoxFormat | None) -> list[float] | DataError:
    """Return the numbers of one row's box, which are none for an image with no box."""
    if all(cell.lower() in NO_BOX for cell in cells):
        return []
    words = [cell.replace(",", ".") for cell in cells]
    if len(cells) == 1:
        words = re.findall(r"[^][(),;\s\x1f]+", cells[0])
    return caught(lambda count: numbers(words, count), None if box_format == "polygon" else 4)


def _settle_box_format(
    rows: Rows, columns: list[str], values: list[list[float]], is_normalized: bool
) -> BoxFormat:
    """Return xywh where nothing else fits the [count, 4] values, and otherwise ask."""
    could_be_corners = len(columns) == 1 and all(a <= c and b <= d for a, b, c, d in values)
    if could_be_corners or is_normalized:
        raise UserError(
            f"What is {some(columns)} in {rows.tables[0].path}? Set dataset.box_format=xyxy "
            "for two corners, xywh for the top left one and a size, or cxcywh for the centre."
        )
    return "xywh"


def _refuse_other_geometry(
    files: AnnotationFiles, rows: Rows, box_columns: list[str], box_format: BoxFormat
) -> None:
    """Stop at columns that rotate a row's box, or that hold a second one."""
    angles, second_box = dict[str, None](), dict[str, None]()
    for plain, column in _plain(rows).items():
        if ROTATION.fullmatch(plain) or (
            box_format == "cxcywh" and plain in ROTATION_OF_CENTRED_BOX
        ):
            angles[column] = None
        elif SECOND_BOX.fullmatch(plain) and column not in box_columns:
            second_box[column] = None
    as_corners = "Write each rotated box as its four corners, in the columns x1, y1 to x4, y4."
    for columns, cause, remedy in (
        (angles, "may rotate the boxes, and units and pivots differ between tools", as_corners),
        (second_box, "may be a second box", "Give each box a row."),
    ):
        if used := [name for name in columns if any(map(is_nonzero, rows.column(name).tolist()))]:
            cause = f"its column(s) {some(used)} {cause}."
            files.leftovers.refuse(",".join(used), cause, rows.tables[0].path, remedy)


FORMAT = AnnotationFormat(
    title="a table of boxes",
    find_files=find_files,
    read=read,
    settings=("box_format", "stated_size", "label_column"),
)
