"""The label parser, which converts the cells of a list or a table to classes, tags or values."""

import re
import unicodedata
from typing import Literal, NamedTuple

import numpy as np

from pipelines.core import DataError, UserError, report
from pipelines.core.names import format_list
from pipelines.data.examples import to_object_array
from pipelines.data.labels.classes import is_likely_multilabel, is_number, sort_class_names
from pipelines.data.labels.items import BRACKETED, parse_list_cell
from pipelines.data.layouts.rows import Rows
from pipelines.io.cells import NUMBER
from pipelines.io.tables import ITEM_SEPARATOR

# Column names that usually hold the label, and names that never do.
LABEL_COLUMN_NAME = re.compile(
    r"(labels?|class(es)?|category|targets?|tags?|species|breed|diagnosis)"
    r"([ _.-]?(id|idx|index|name))?",
    re.I,
)
NON_LABEL_COLUMN_NAME = re.compile(
    r"((image|img|roi|bbox)[ _.-]?)?(width|height|w|h|size|[xy]_?(\d|min|max)|id|url|path|name)"
    r"|file[ _]?(name|path|size)?|k?fold|split|usage|is_valid",
    re.I,
)
TRUE_WORDS = {"1", "+1", "true", "yes", "y"}
FALSE_WORDS = {"0", "-1", "false", "no", "n"}
MISSING_MARKS = {"nan", "#n/a", "<na>"}
MISSING_MARKS_AMONG_NUMBERS = {*MISSING_MARKS, "na", "n/a", "null", "none", "?", "-", "."}
UNREADABLE_LABEL = ""  # replaces a class whose cell was reported, so that `check` can continue
MAX_TAG_MATRIX_SIZE = 1 << 30  # rows times tags
MAX_ROUNDING_STEP = 1e-4  # of a target in float32, as a fraction of its standard deviation

LabelField = Literal["label", "tags", "value"]
# Each row's label, and the names of the classes, tags or values if the table gives them an order.
ParsedLabels = tuple[np.ndarray, tuple[str, ...]]


class LabelOptions(NamedTuple):
    """How label cells are parsed."""

    tag_separator: str | None  # None detects it, and "none" never splits a cell.
    mixed_labels: bool  # whether cells that look like missing labels are classes too
    has_row_per_tag: bool  # whether an image is repeated, with one of its tags in each row


def find_label_columns(
    rows: Rows, candidates: list[str], field: LabelField, train_rows: np.ndarray
) -> list[str]:
    """Return the candidate columns that hold the labels, or [] if the table has only images.

    Raises a `UserError` if the user must choose.
    """
    columns = [name for name in candidates if not NON_LABEL_COLUMN_NAME.fullmatch(name)]
    cells = {name: set(rows.find_distinct_cells(name, train_rows)[0]) for name in columns}
    columns = [name for name in columns if cells[name] != {""}]
    flag_columns = [name for name in columns if _are_flags(cells[name])]

    if field == "value":
        numeric_columns = [
            name for name in columns if all(NUMBER.fullmatch(cell) for cell in cells[name] if cell)
        ]
        if numeric_columns:
            columns = numeric_columns
    elif len(flag_columns) > 1 and flag_columns == columns:
        if field == "tags":
            return flag_columns
        is_one_hot = (_parse_flags(rows, flag_columns, train_rows).sum(axis=1) == 1).all()
        if is_one_hot:
            return flag_columns

    likely_columns = [name for name in columns if LABEL_COLUMN_NAME.fullmatch(name)] or columns
    are_all_ruled_out = bool(candidates) and not columns
    if len(likely_columns) > 1 or (are_all_ruled_out and field != "label"):
        remedy = "Set dataset.label_column=NAME, or [NAME,NAME]."
        if flag_columns == columns:
            remedy += " For several classes per image, add task=multilabel."
        raise UserError(f"{rows.columns_description} Which of them is to be learned? {remedy}")
    return likely_columns


def parse_classes(
    rows: Rows, columns: list[str], row_indices: np.ndarray, options: LabelOptions
) -> ParsedLabels:
    """Return each row's class name, from one column of names or from several one-hot columns."""
    if len(columns) > 1:
        return _parse_one_hot_classes(rows, columns, row_indices)

    [column] = columns
    heading = rows.get_heading(column)
    if heading.startswith("column_"):  # The file has no header.
        heading = "label"
    declared_names = rows.tables[0].class_names.get(column, [])
    multilabel_override = "task=multilabel"
    if rows.unit == "line":  # The file is a list, and that dataset has only classes.
        multilabel_override = "dataset=image_table task=multilabel dataset.train_list=FILE"
    never_split = options.tag_separator == "none"
    cells, _ = rows.find_distinct_cells(column, row_indices)
    missing_marks = _find_missing_marks([normalize_label(cell) for cell in cells], options)
    spellings: dict[int, str] = {}  # 7 and 007 are one class, under the spelling that comes first.

    def parse_class(cell: str) -> str:
        """Return the one class name in a cell. Raise ValueError if it has several or none."""
        items = None if never_split and ITEM_SEPARATOR not in cell else parse_list_cell(cell)
        if items and len(items) > 1:
            raise ValueError(
                f"it has several labels, {format_list(items)}. Use {multilabel_override}."
            )

        label = normalize_label(cell if items is None else "".join(items))
        if not label or (declared_names and label == "-1"):
            raise ValueError(f"it has no {heading}.")
        if label in missing_marks:
            raise _make_missing_label_error(label)
        if NUMBER.fullmatch(label) and not is_number(label.removeprefix("-")):
            raise ValueError(
                f"{label} is not a class, because it is not clearly a whole number. To predict "
                "numbers, use dataset=image_table task=regress, and for points dataset=landmarks."
            )

        if not is_number(label):
            return label
        if declared_names:
            return _get_declared_name(label, declared_names)
        return spellings.setdefault(int(label), label)

    names, positions = rows.parse_column(column, row_indices, parse_class, UNREADABLE_LABEL)
    may_hold_lists = not declared_names and not never_split
    if may_hold_lists and is_likely_multilabel(set(names) - {UNREADABLE_LABEL}):
        cause = f"its cells seem to hold several labels each, such as {max(names, key=len)!r}."
        remedy = (
            f"Use {multilabel_override}, or set dataset.tag_separator=none if each is one class."
        )
        report(DataError(f"{cause} {remedy}", kind="bad line", where=rows.tables[0].path))
    return to_object_array(names)[positions], tuple(declared_names)


def _parse_one_hot_classes(rows: Rows, columns: list[str], row_indices: np.ndarray) -> ParsedLabels:
    """Return the name of each row's one set column. Raise a `DataError` for any other count."""
    flags = _parse_flags(rows, columns, row_indices)
    bad_positions = np.flatnonzero(flags.sum(axis=1) != 1)
    if len(bad_positions):
        position = bad_positions[0]
        cause = (
            f"{flags[position].sum():.0f} of the label columns are set, and a class needs exactly "
            "one. For any number of labels, use task=multilabel."
        )
        raise rows.make_error(row_indices[position], cause)
    return np.array(columns, object)[flags.argmax(axis=1)], tuple(columns)


def parse_tags(
    rows: Rows, columns: list[str], row_indices: np.ndarray, options: LabelOptions
) -> ParsedLabels:
    """Return multi-hot float32 [rows, tags] labels, and the tags' names.

    The table may have a flag column for each tag, a vector of flags in one cell, or names in one.
    """
    column = columns[0]
    cells, positions = rows.find_distinct_cells(column, row_indices)
    declared_names = rows.tables[0].class_names.get(column, [])
    if len(columns) > 1 or (_are_flags(cells) and not declared_names):
        return _parse_flags(rows, columns, row_indices), tuple(columns)
    if not declared_names:
        flag_vectors = _parse_flag_vectors(cells)
        if flag_vectors is not None:
            return flag_vectors[positions], tuple(map(str, range(flag_vectors.shape[1])))

    separator = choose_tag_separator(cells, options)
    missing_marks = _find_missing_marks(_drop_list_cells(cells), options)

    def parse_tag_names(cell: str) -> set[str]:
        """Return the tag names in one table cell. Raise ValueError for a missing label."""
        if cell in missing_marks:
            raise _make_missing_label_error(cell)
        items = parse_list_cell(cell)
        if items is None:
            items = [cell] if separator == "none" else cell.split(separator)
        names = {normalize_label(item.strip()) for item in items} - {""}
        if declared_names:
            return {_get_declared_name(name, declared_names) for name in names}
        return names

    tag_sets, positions = rows.parse_column(column, row_indices, parse_tag_names, set[str]())
    names = declared_names or sort_class_names(set().union(*tag_sets), None)
    if len(row_indices) * len(names) > MAX_TAG_MATRIX_SIZE:
        cause = f"{len(names):,} tags are too many for its rows. Is {column} free text?"
        raise DataError(cause, kind="over a limit", where=rows.tables[0].path)

    tag_indices = {name: index for index, name in enumerate(names)}
    vectors = np.zeros((len(tag_sets), len(names)), np.float32)
    for vector, tag_set in zip(vectors, tag_sets, strict=True):
        vector[[tag_indices[name] for name in tag_set]] = 1
    return vectors[positions], tuple(names)


def choose_tag_separator(cells: list[str], options: LabelOptions) -> str:
    """Return what separates the tags in a cell: the setting, one of | ; , or a space, or "none"."""
    if options.tag_separator:
        return options.tag_separator

    plain_cells = _drop_list_cells(cells)
    text = "".join(plain_cells)
    for separator in "|;,":
        if separator in text:
            return separator
    # If other cells are lists, or an image has a row for each tag, a space is part of a name.
    has_list_cells = len(plain_cells) < len(cells)
    return "none" if has_list_cells or options.has_row_per_tag else " "


def _drop_list_cells(cells: list[str]) -> list[str]:
    """Return the cells that are not written as lists."""
    return [cell for cell in cells if ITEM_SEPARATOR not in cell and not BRACKETED.fullmatch(cell)]


def parse_values(
    rows: Rows, columns: list[str], row_indices: np.ndarray, options: LabelOptions
) -> ParsedLabels:
    """Return [rows, columns] regression targets, as float32 unless they need float64."""
    values = np.stack([_parse_number_column(rows, name, row_indices) for name in columns], axis=1)
    if not compute_target_offset(values):
        values = values.astype(np.float32)
    return values, tuple(columns)


def _parse_number_column(rows: Rows, column: str, row_indices: np.ndarray) -> np.ndarray:
    """Return a column's cells as float64, and report each cell that is not clearly a number."""
    cells, _ = rows.find_distinct_cells(column, row_indices)
    # The comma in 1,234 may separate thousands, unless another cell shows a decimal comma.
    has_clear_comma = any(re.search(r",(?!\d{3}$)\d|^-?(0|\d{4,}),", cell) for cell in cells)
    has_decimal_commas = has_clear_comma and not any("." in cell for cell in cells)

    def parse_number(cell: str) -> float:
        """Return the number in a cell. Raise ValueError if it is not clearly a number."""
        cell = cell.replace("\N{MINUS SIGN}", "-")
        if not NUMBER.fullmatch(cell) or ("," in cell and not has_decimal_commas):
            raise ValueError(f"{column} is {cell!r}, which is not clearly a number such as 1234.5.")
        return float(cell.replace(",", "."))

    values, positions = rows.parse_column(column, row_indices, parse_number, 0.0)
    return np.array(values)[positions]


def compute_target_offset(values: np.ndarray) -> tuple[float, ...]:
    """Return the column means to subtract from [rows, columns] targets, or () if none are needed.

    They are needed if float32 would round away a column's differences, as with timestamps.
    """
    std = values.std(axis=0)
    rounding_steps = np.spacing(np.abs(values).max(axis=0), dtype=np.float32)
    loses_precision = (np.ptp(values, axis=0) > 0) & (rounding_steps > MAX_ROUNDING_STEP * std)
    return tuple(values.mean(axis=0).tolist()) if loses_precision.any() else ()


PARSERS = {"label": parse_classes, "tags": parse_tags, "value": parse_values}


def has_label(rows: Rows, columns: list[str]) -> np.ndarray:
    """Return whether each row has a label in any column. A test table's are often empty or -1."""
    is_labelled = np.zeros(len(rows), bool)
    for name in columns:
        cells, positions = rows.find_distinct_cells(name, np.arange(len(rows)))
        is_labelled |= np.array([cell not in ("", "-1") for cell in cells], bool)[positions]
    return is_labelled


def _are_flags(cells: list[str] | set[str]) -> bool:
    """Return whether every cell means true or false, as 1, 0, yes and no do."""
    return {normalize_label(cell).lower() for cell in cells} <= TRUE_WORDS | FALSE_WORDS


def _parse_flag_vectors(cells: list[str]) -> np.ndarray | None:
    """Return [cells, tags] flags if all cells are equally long lists of 0 and 1, or else None."""
    vectors = []
    for cell in cells:
        if not re.fullmatch(r"\W*[01](\.0*)?([\s,;|\x1f]+[01](\.0*)?)+\W*", cell):
            return None
        vectors.append(re.findall(r"[01](?:\.0*)?", cell))
    lengths = {len(vector) for vector in vectors}
    return np.array(vectors, np.float32) if len(lengths) == 1 else None


def _find_missing_marks(cells: list[str], options: LabelOptions) -> set[str]:
    """Return the cells that mean a missing label, such as NaN or a few words among numbers."""
    if options.mixed_labels:
        return set()

    words = {cell for cell in cells if cell and not NUMBER.fullmatch(cell)}
    numeric_cells = set(cells) - words - {""}
    has_lists = any(re.search(r"\d[\s,;|]+\d|[])}]", word) for word in words)
    if len(words) < len(numeric_cells) and not has_lists:
        missing_marks = words
    else:
        known_marks = MISSING_MARKS_AMONG_NUMBERS if numeric_cells else MISSING_MARKS
        missing_marks = {word for word in words if word.lower() in known_marks}

    # Among classes that count from 0, -1 marks an example that has no label.
    negative_cells = {cell for cell in numeric_cells if cell.startswith("-")}
    if "0" in numeric_cells and negative_cells == {"-1"}:
        return missing_marks | {"-1"}
    return missing_marks


def _make_missing_label_error(cell: str) -> ValueError:
    """Return the error for a cell that seems to mean a missing label."""
    return ValueError(
        f"{cell} looks like a missing label, not a class. Fix the row or, if it is a class, set "
        "dataset.mixed_labels=true."
    )


def _parse_flags(rows: Rows, columns: list[str], row_indices: np.ndarray) -> np.ndarray:
    """Return true-or-false columns as float32 [rows, columns] of 0 and 1."""
    return np.stack([_parse_flag_column(rows, name, row_indices) for name in columns], axis=1)


def _parse_flag_column(rows: Rows, column: str, row_indices: np.ndarray) -> np.ndarray:
    """Return one true-or-false column as float32, and report other cells, or -1 mixed with 0."""
    cells, _ = rows.find_distinct_cells(column, row_indices)
    has_zero = "0" in {normalize_label(cell) for cell in cells}

    def parse_flag(cell: str) -> bool:
        """Return whether a cell such as 1 or 0 means true. Raise ValueError if it is unclear."""
        word = normalize_label(cell).lower()
        if word not in TRUE_WORDS | FALSE_WORDS or (word == "-1" and has_zero):
            raise ValueError(f"{column} is {cell!r}. Its labels must be 0 and 1, or -1 and 1.")
        return word in TRUE_WORDS

    flags, positions = rows.parse_column(column, row_indices, parse_flag, False)
    return np.array(flags, np.float32)[positions]


def _get_declared_name(label: str, declared_names: list[str]) -> str:
    """Return the name that the file declares for a class index, or raise a `ValueError`."""
    if not is_number(label) or int(label) >= len(declared_names):
        raise ValueError(f"{label} is not among the file's {len(declared_names)} classes.")
    return declared_names[int(label)]


def normalize_label(cell: str) -> str:
    """Return a label in Unicode NFC, with a whole number written without decimals or an exponent.

    A spreadsheet writes 3 as 3.0, and NumPy writes it as 3.000000e+00.
    """
    label = unicodedata.normalize("NFC", cell)
    if whole_number := re.fullmatch(r"(-?\d+)([.,]0{1,2})?", label):
        return whole_number[1]
    # 1,000 and 1.000 could mean one or a thousand, so they stay as they are.
    if NUMBER.fullmatch(label) and not re.search(r"[1-9][.,]000$", label):
        number = float(label.replace(",", "."))
        if number.is_integer():
            return str(int(number))
    return label
