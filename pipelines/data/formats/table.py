"""The reader of a table with a row for each box. An image with no objects has a row with no box."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pipelines.core import DataError
from pipelines.core.errors import UserError, collect_errors
from pipelines.core.names import format_list
from pipelines.data.formats.base import (
    MIN_POLYGON_VALUES,
    AnnotatedImage,
    AnnotationFormat,
    BoxFormat,
    ReadResult,
    Shape,
    is_flag_set,
    is_nonzero,
    make_annotation_error,
    parse_image_dimension,
    parse_numbers,
    record_parsing_errors,
    to_box,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.formats.yolo_lines import MAX_NORMALIZED_COORDINATE
from pipelines.data.layouts.rows import TABLE_ENDINGS, Rows
from pipelines.data.leftovers import BY_LEAVE_OUT
from pipelines.data.splits.folders import detect_file_split
from pipelines.data.splits.predefined import SPLIT_COLUMN, find_split_column, read_table_splits
from pipelines.io.cells import Syntax
from pipelines.io.text import MAX_LINE_LENGTH

ImagesBySplitAndPath = dict[tuple[str | None, str], AnnotatedImage]

# The column names below are normalized: in lower case, with no punctuation and no "bbox" prefix.
# Each list is in order of preference. Width and height may be the image's, so they come last.
SIZE_COLUMNS = (("w", "h"), ("width", "height"))
CENTRE_COLUMNS = (("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery"))
TOP_LEFT_COLUMNS = (("xmin", "ymin"), ("left", "top"))
BOX_COLUMNS: dict[BoxFormat | None, list[tuple[str, ...]]] = {
    "xyxy": [
        ("xmin", "ymin", "xmax", "ymax"),
        ("minx", "miny", "maxx", "maxy"),
        ("x0", "y0", "x1", "y1"),
        ("x1", "y1", "x2", "y2"),
        ("left", "top", "right", "bottom"),
    ],
    "cxcywh": [(*centre, *size) for centre in CENTRE_COLUMNS for size in SIZE_COLUMNS],
    "xywh": [(*corner, *size) for corner in TOP_LEFT_COLUMNS for size in SIZE_COLUMNS],
    # These names do not tell the format.
    None: [
        ("x", "y", "w", "h"),
        ("x", "y", "width", "height"),
        ("bbox",),
        ("box",),
        ("boundingbox",),
    ],
}
CLASS_COLUMNS = (
    "classname",
    "labelname",
    "categoryname",
    "classlabel",
    "class",
    "label",
    "category",
    "species",
    "name",
    "classid",
    "labelid",
    "categoryid",
    "labels",
    "cls",
    "target",
)
CROWD_COLUMNS = ("iscrowd", "crowd", "difficult", "isgroupof", "ignore")
ANGLE_COLUMN = re.compile(
    r"(r?b?box|obb)?(angle|rot|rotation|theta|deg|rad)+(deg|degrees|rad|radians)?|degrees|radians"
)
# These are angles only beside a cxcywh box. Elsewhere they mean other things.
CXCYWH_ANGLE_COLUMNS = ("a", "r", "yaw", "orientation")
# This matches xmin2 or head_xmin, but not norm_xmin, which is the first box in another unit.
SECOND_BOX_COLUMN = re.compile(
    r"([xy](min|max)|b?box)\d+|(?!norm|rel|abs|scale|orig|b?box).+[xy](min|max)"
)
VERTEX_X_COLUMN = re.compile(r"x(\d{1,4})")

# These two match column names as they are written.
NON_CLASS_COLUMN = re.compile(r"width|height|area|score|conf|index|unnamed|(^|_)id$|^[wh]$", re.I)
IMAGE_COLUMN = re.compile(r"im(age|g)|file|path|frame", re.I)

EMPTY_BOX_CELLS = ("", "nan", "[]", "none", "null")
DEFAULT_LABEL = "object"  # the class of every box in a table that has no class column
SAMPLED_ROWS = 1000  # how many rows are examined to find the image column


def find_files(files: AnnotationFiles) -> list[str]:
    """Return the tables that have box columns.

    A sample submission is left out, and so is the table that `predict` writes beside its JSON.
    """
    prediction_tables = {
        name.removesuffix("coco.json") + "csv" for name in files.filter_by_ending("coco.json")
    }
    files.index.claim(prediction_tables)

    names = []
    for name in files.filter_by_ending(*TABLE_ENDINGS):
        if "submission" in name.lower() or name in prediction_tables:
            continue
        with suppress(UserError), collect_errors():
            _, box_columns = _find_box_columns(_read_rows(files, name))
            if box_columns:
                names.append(name)
    return names


def explain_missing_box_columns(files: AnnotationFiles) -> str:
    """Return the first table's columns, and the names that boxes need, or "" with no table."""
    names = files.filter_by_ending(*TABLE_ENDINGS)
    if not names:
        return ""
    remedy = "Name the box columns xmin, ymin, xmax and ymax, or x, y, w and h."
    return f"{_read_rows(files, names[0]).columns_description} {remedy}"


def read(files: AnnotationFiles, names: list[str]) -> ReadResult:
    """Read tables into annotated images. Raise a `UserError` if two of a split share an image."""
    images: ImagesBySplitAndPath = {}
    for name in names:
        table_images, column_summary = _read_table(files, name)
        if repeated_keys := images.keys() & table_images.keys():
            split, path = min(repeated_keys, key=lambda key: key[1])
            raise UserError(
                f"{images[split, path].where} and {table_images[split, path].where} both have "
                f"{path}. Choose with dataset.annotations=[FILE,...]."
            )
        images |= table_images
    return ReadResult(images.values(), (), f", {format_list(names)}.\nColumns: {column_summary}")


def _read_table(files: AnnotationFiles, name: str) -> tuple[ImagesBySplitAndPath, str]:
    """Return one table's images, and a summary for the log of how its columns were read."""
    settings = files.settings
    rows = _read_rows(files, name)
    _drop_left_out_columns(files, rows, name)

    box_format, box_columns = _choose_box_columns(files, rows)
    row_boxes = [_parse_box_cells(cells, box_format) for cells in _iterate_cells(rows, box_columns)]
    valid_boxes = [values for values in row_boxes if isinstance(values, list) and values]
    is_normalized = max(map(max, valid_boxes), default=0) <= MAX_NORMALIZED_COORDINATE
    if not box_format:
        box_format = _infer_box_format(rows, box_columns, valid_boxes, is_normalized)
    _reject_other_geometry(files, rows, box_columns, box_format)

    image_column = _find_image_column(rows, files)
    group_column = settings.group_column if settings.group_column in rows.names else None
    used_columns = {image_column, group_column, *box_columns}
    label_column = _find_label_column(rows, settings.label_column, used_columns)
    sizes = _read_image_sizes(rows)
    splits = read_table_splits(rows, find_split_column(rows, rows.names))
    columns = [image_column, label_column, _find_column(rows, CROWD_COLUMNS), group_column]

    images: ImagesBySplitAndPath = {}
    for row, (image_name, label, crowd_flag, group) in enumerate(_iterate_cells(rows, columns)):
        where = rows.make_error(row, "").where
        new_image = files.find_image(image_name, name, where)
        new_image.split = splits[row]
        new_image.size = sizes[row]
        new_image.group = group
        new_image.is_normalized = is_normalized
        image = images.setdefault((new_image.split, new_image.path), new_image)

        values = row_boxes[row]
        with record_parsing_errors(image, where):
            if isinstance(values, DataError):
                raise values
            if values:
                if label_column and not label:
                    raise make_annotation_error(f"it has a box and no {label_column}.")
                image.shapes.append(_build_shape(values, box_format, label, crowd_flag))

    column_summary = (
        f"images from {image_column}; boxes from {format_list(box_columns, 8)}, as {box_format}; "
        f"classes from {label_column or 'none'}"
    )
    return images, column_summary


def _read_rows(files: AnnotationFiles, name: str) -> Rows:
    """Read one table file, whose name may state its split."""
    return Rows({detect_file_split(name): [files.root / name]}, Syntax(), MAX_LINE_LENGTH)


def _drop_left_out_columns(files: AnnotationFiles, rows: Rows, table_name: str) -> None:
    """Remove the columns that dataset.leave_out names from `rows.names`, except crowd flags.

    Crowd flags are still read, so that `read_annotations` can count them when it clears them.
    """
    left_out_columns = [column for column in rows.names if files.leftovers.is_left_out(column)]
    for column in left_out_columns:
        if column not in CROWD_COLUMNS:
            rows.names.remove(column)
            files.leftovers.count_left_out("column(s)", BY_LEAVE_OUT, f"{column} in {table_name}")


def _iterate_cells(rows: Rows, columns: Sequence[str | None]) -> Iterator[tuple[str, ...]]:
    """Yield each row's cells in these columns. A column that is None gives empty cells."""
    return zip(*(rows.get_column(column or "").tolist() for column in columns), strict=True)


def _build_shape(values: list[float], box_format: BoxFormat, label: str, crowd_flag: str) -> Shape:
    """Return the `Shape` of one row, from its box's numbers and its class and crowd cells."""
    class_name = re.sub(r"^(\d+)\.0$", r"\1", label) or DEFAULT_LABEL
    outline = [values] if len(values) >= MIN_POLYGON_VALUES else None
    return Shape(class_name, to_box(values, box_format), is_flag_set(crowd_flag), outline)


def _index_columns(rows: Rows) -> dict[str, str]:
    """Return each column's real name by its normalized name.

    A column such as bbox_width is also listed as width, where it replaces the image's width.
    """
    columns = {
        re.sub(r"[\W_]", "", name.lower()).replace("centre", "center"): name for name in rows.names
    }
    without_prefix = {
        re.sub(r"^b?box(?=.)", "", key): name for key, name in columns.items() if "box" in key
    }
    return columns | without_prefix


def _find_column(rows: Rows, normalized_names: tuple[str, ...]) -> str | None:
    """Return the real name of the first of these columns that the table has, or None."""
    columns = _index_columns(rows)
    return next((columns[name] for name in normalized_names if name in columns), None)


def _find_box_columns(rows: Rows) -> tuple[BoxFormat | None, list[str]]:
    """Return the format and real names of the first `BOX_COLUMNS` that match, or (None, [])."""
    columns = _index_columns(rows)
    for box_format, alternatives in BOX_COLUMNS.items():
        for names in alternatives:
            if all(name in columns for name in names):
                return box_format, [columns[name] for name in names]
    return None, []


def _find_label_column(
    rows: Rows, setting: str | None, used_columns: set[str | None]
) -> str | None:
    """Return the column of class names, or None if all boxes are of one class.

    `setting` is dataset.label_column. Raises a `UserError` if the user must choose the column.
    """
    if setting:
        if setting in rows.names:
            return setting
        if setting == "none":
            return None
        raise UserError(
            f"{rows.columns_description} None of them is dataset.label_column={setting}."
        )

    columns = _index_columns(rows)
    for name in CLASS_COLUMNS:
        if name in columns and columns[name] not in used_columns:
            return columns[name]

    _, box_columns = _find_box_columns(rows)
    excluded_columns = {*used_columns, *box_columns, _find_column(rows, CROWD_COLUMNS)}
    candidates = []
    for name in rows.names:
        if (
            name in excluded_columns
            or NON_CLASS_COLUMN.search(name)
            or SPLIT_COLUMN.fullmatch(name)
        ):
            continue
        distinct_cells = set(rows.get_column(name).tolist()) - {""}
        if len(distinct_cells) > 1:
            candidates.append(name)
    if candidates:
        raise UserError(
            f"{rows.columns_description} Which column has the boxes' classes? Set "
            f"dataset.label_column={' or '.join(candidates[:9])}, or none if all boxes are of one "
            "class."
        )
    return None


def _read_image_sizes(rows: Rows) -> list[tuple[float, float]]:
    """Return the image width and height that each row states, with 0 for a missing value."""
    _, box_columns = _find_box_columns(rows)

    def read_dimension(dimension: str) -> list[float]:
        """Return each row's declared image width or height, or 0 where it has none."""
        column = _find_column(rows, (f"image{dimension}", f"img{dimension}", dimension))
        if column is None or column in box_columns:
            return [0] * len(rows)
        # A missing value stays the integer 0, because a mask's fingerprint has it as JSON.
        return [
            float(parse_image_dimension(cell)) or 0 for cell in rows.get_column(column).tolist()
        ]

    return list(zip(read_dimension("width"), read_dimension("height"), strict=True))


def _find_image_column(rows: Rows, files: AnnotationFiles) -> str:
    """Return the column whose cells name the most distinct images, preferring a typical name."""
    _, box_columns = _find_box_columns(rows)
    scores = {}
    for name in rows.names:
        if name in box_columns:
            continue
        cells = {cell.replace("\\", "/") for cell in rows.get_column(name)[:SAMPLED_ROWS].tolist()}
        image_count = sum(files.images.has_candidate(cell) for cell in cells)
        if IMAGE_COLUMN.search(name):
            scores[name] = SAMPLED_ROWS * image_count
        elif 2 * image_count > len(cells):
            scores[name] = image_count

    if not any(scores.values()):
        raise UserError(
            f"{rows.columns_description} None of them names the images in {files.root}."
        )
    return max(scores, key=scores.__getitem__)


def _choose_box_columns(files: AnnotationFiles, rows: Rows) -> tuple[BoxFormat | None, list[str]]:
    """Return the box format, if the settings or the column names give it, and the box columns.

    Further columns such as x3 and y3 make the box a polygon, are left out, or raise a `UserError`.
    """
    format_from_names, box_columns = _find_box_columns(rows)
    if not box_columns:
        raise UserError(
            f"{rows.columns_description} No box columns are left. Correct dataset.leave_out."
        )

    box_format = files.settings.box_format
    vertex_columns = _find_vertex_columns(rows)
    extra_columns = [column for column in vertex_columns if column not in box_columns]
    if extra_columns:
        has_four_corners = len(vertex_columns) == 8  # as a rotated box has
        if box_columns[0] not in vertex_columns or box_format not in (None, "polygon"):
            reason = "because other columns hold the box"
            files.leftovers.count_left_out(
                "column(s)", reason, format_list(extra_columns), len(extra_columns)
            )
        elif box_format == "polygon" or has_four_corners:
            return "polygon", vertex_columns
        else:
            raise UserError(
                f"{rows.tables[0].path} has {format_list(extra_columns)} beside "
                f"{format_list(box_columns)}. Set dataset.box_format=polygon if all are a "
                "polygon's vertices, or xyxy if the first four are a box."
            )
    return box_format or format_from_names, box_columns


def _find_vertex_columns(rows: Rows) -> list[str]:
    """Return the real names of the numbered coordinate columns, in the order x1 y1 x2 y2 ..."""
    columns = _index_columns(rows)
    suffixes = []
    for name in columns:
        match = VERTEX_X_COLUMN.fullmatch(name)
        if match and f"y{match[1]}" in columns:
            suffixes.append(match[1])
    return [columns[axis + suffix] for suffix in sorted(suffixes, key=int) for axis in "xy"]


def _parse_box_cells(cells: Sequence[str], box_format: BoxFormat | None) -> list[float] | DataError:
    """Return the numbers of one row's box, [] if the row has no box, or the error in its cells."""
    if all(cell.lower() in EMPTY_BOX_CELLS for cell in cells):
        return []

    if len(cells) == 1:  # One cell holds the whole box, as in "[1, 2, 3, 4]".
        values = re.findall(r"[^][(),;\s\x1f]+", cells[0])
    else:
        values = [cell.replace(",", ".") for cell in cells]
    try:
        return parse_numbers(values, None if box_format == "polygon" else 4)
    except DataError as error:
        return error


def _infer_box_format(
    rows: Rows, columns: list[str], boxes: list[list[float]], is_normalized: bool
) -> BoxFormat:
    """Return xywh if no other format fits the [count, 4] boxes. Otherwise raise a `UserError`."""
    could_be_xyxy = len(columns) == 1 and all(x0 <= x1 and y0 <= y1 for x0, y0, x1, y1 in boxes)
    if could_be_xyxy or is_normalized:
        raise UserError(
            f"The box format of {format_list(columns)} in {rows.tables[0].path} is ambiguous. Set "
            "dataset.box_format=xyxy for two corners, xywh for the top left corner and a size, or "
            "cxcywh for the centre and a size."
        )
    return "xywh"


def _reject_other_geometry(
    files: AnnotationFiles, rows: Rows, box_columns: list[str], box_format: BoxFormat
) -> None:
    """Report an error for columns that may rotate a row's box, or may hold a second box."""
    angle_columns = []
    second_box_columns = []
    for normalized_name, column in _index_columns(rows).items():
        is_cxcywh_angle = box_format == "cxcywh" and normalized_name in CXCYWH_ANGLE_COLUMNS
        if ANGLE_COLUMN.fullmatch(normalized_name) or is_cxcywh_angle:
            angle_columns.append(column)
        elif SECOND_BOX_COLUMN.fullmatch(normalized_name) and column not in box_columns:
            second_box_columns.append(column)

    _reject_nonzero_columns(
        files,
        rows,
        angle_columns,
        problem="may rotate the boxes, and units and pivots differ between tools",
        remedy="Write each rotated box as its four corners, in the columns x1, y1 to x4, y4.",
    )
    _reject_nonzero_columns(
        files,
        rows,
        second_box_columns,
        problem="may be a second box",
        remedy="Give each box its own row.",
    )


def _reject_nonzero_columns(
    files: AnnotationFiles, rows: Rows, columns: list[str], problem: str, remedy: str
) -> None:
    """Report one error that names those of the columns that hold any nonzero number."""
    nonzero_columns = [
        column
        for column in dict.fromkeys(columns)  # A column may match under two normalized names.
        if any(map(is_nonzero, rows.get_column(column).tolist()))
    ]
    if nonzero_columns:
        cause = f"its column(s) {format_list(nonzero_columns)} {problem}."
        files.leftovers.reject_unread(",".join(nonzero_columns), cause, rows.tables[0].path, remedy)


FORMAT = AnnotationFormat(
    title="a table of boxes",
    find_files=find_files,
    read=read,
    settings=("box_format", "stated_size", "label_column"),
)
