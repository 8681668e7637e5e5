"""The one label parser: from the cells of a list or a table to classes, tags or values."""

import re
import unicodedata
from typing import Literal, NamedTuple

import numpy as np

from pipelines.core import DataError, UserError, report
from pipelines.core.names import some
from pipelines.data.examples import texts
from pipelines.data.labels.classes import is_number, ordered_classes, seem_several_each
from pipelines.data.labels.items import WRAPPED, items_in
from pipelines.data.layouts.rows import Rows
from pipelines.io.cells import NUMBER
from pipelines.io.tables import ITEM_SEPARATOR

LABEL_NAME = re.compile(
    r"(labels?|class(es)?|category|targets?|tags?|species|breed|diagnosis)"
    r"([ _.-]?(id|idx|index|name))?",
    re.I,
)
NO_LABEL_NAME = re.compile(
    r"((image|img|roi|bbox)[ _.-]?)?(width|height|w|h|size|[xy]_?(\d|min|max)|id|url|path|name)"
    r"|file[ _]?(name|path|size)?|k?fold|split|usage|is_valid",
    re.I,
)
MOST_TAG_CELLS = 1 << 30
LabelField = Literal["label", "tags", "value"]
Labels = tuple[np.ndarray, tuple[str, ...]]  # with their names, where the table orders them
YES, NO = {"1", "+1", "true", "yes", "y"}, {"0", "-1", "false", "no", "n"}
MISSING = {"nan", "#n/a", "<na>"}
MISSING_AMONG_NUMBERS = {*MISSING, "na", "n/a", "null", "none", "?", "-", "."}
UNREADABLE = ""  # stands in for a class whose cell was reported, while `check` goes on
FINEST = 1e-4  # of a deviation


class Options(NamedTuple):
    tag_separator: str | None
    mixed_labels: bool
    has_row_per_tag: bool


def label_columns(
    rows: Rows, candidates: list[str], field: LabelField, train: np.ndarray
) -> list[str]:
    """Empty where the table has nothing but images."""
    left = [name for name in candidates if not NO_LABEL_NAME.fullmatch(name)]
    cells = {name: set(rows.distinct(name, train)[0]) for name in left}
    left = [name for name in left if cells[name] != {""}]
    flags = [
        name for name in left if {plain_label(cell).lower() for cell in cells[name]} <= YES | NO
    ]
    if field == "value":
        left = [n for n in left if all(NUMBER.fullmatch(cell) for cell in cells[n] if cell)] or left
    elif flags[1:] and flags == left:
        are_one_hot = field == "label" and (_flags(rows, flags, train).sum(axis=1) == 1).all()
        if field == "tags" or are_one_hot:
            return flags
    usual = [name for name in left if LABEL_NAME.fullmatch(name)]
    if len(usual or left) > 1 or (candidates and not left and field != "label"):
        several = " For several classes an image, add task=multilabel." if flags == left else ""
        mend = "Set dataset.label_column=NAME, or [NAME,NAME]."
        raise UserError(f"{rows.listing} Which of them is to be learned? {mend}{several}")
    return usual or left


def classes(rows: Rows, columns: list[str], chosen: np.ndarray, options: Options) -> Labels:
    """Return each row's class name, from one column of names or from one-hot columns."""
    if len(columns) > 1:
        flags = _flags(rows, columns, chosen)
        for at in np.flatnonzero(flags.sum(axis=1) != 1)[:1]:
            cause = f"{flags[at].sum():.0f} of the label columns are set, and a class needs one."
            raise rows.fault(chosen[at], f"{cause} For any number, use task=multilabel.")
        return np.array(columns, object)[flags.argmax(axis=1)], tuple(columns)
    [column] = columns
    heading = "label" if rows.heading(column).startswith("column_") else rows.heading(column)
    stated = rows.tables[0].class_names.get(column, [])
    multilabel = "task=multilabel"
    if rows.unit == "line":  # It is a list, whose dataset has only classes.
        multilabel = "dataset=image_table task=multilabel dataset.train_list=FILE"
    is_one_name = options.tag_separator == "none"
    missing = _missing_among(
        [plain_label(cell) for cell in rows.distinct(column, chosen)[0]], options
    )
    spellings: dict[int, str] = {}  # 7 and 007 are one class, under the spelling that comes first

    def parse(cell: str) -> str:
        items = None if is_one_name and ITEM_SEPARATOR not in cell else items_in(cell)
        if items and items[1:]:
            raise ValueError(f"it has several labels, {some(items)}. Use {multilabel}.")
        label = plain_label(cell if items is None else "".join(items))
        if not label or (stated and label == "-1"):
            raise ValueError(f"it has no {heading}.")
        if label in missing:
            raise _no_class(label)
        if NUMBER.fullmatch(label) and not is_number(label.removeprefix("-")):
            raise ValueError(
                f"{label} is no class: it is not plainly a whole number. To predict numbers, use "
                "dataset=image_table task=regress, and for points dataset=landmarks."
            )
        if not is_number(label):
            return label
        return _stated(label, stated) if stated else spellings.setdefault(int(label), label)

    names, positions = rows.parsed(column, chosen, parse, UNREADABLE)
    if not (stated or is_one_name) and seem_several_each(set(names) - {UNREADABLE}):
        cause = f"its cells seem to hold several labels each, such as {max(names, key=len)!r}."
        remedy = f"Use {multilabel}, or set dataset.tag_separator=none if each is one class."
        report(DataError(f"{cause} {remedy}", kind="bad line", where=rows.tables[0].path))
    return texts(names)[positions], tuple(stated)


def tags(rows: Rows, columns: list[str], chosen: np.ndarray, options: Options) -> Labels:
    cells, places = rows.distinct(columns[0], chosen)
    stated = rows.tables[0].class_names.get(columns[0], [])
    if len(columns) > 1 or (
        {plain_label(cell).lower() for cell in cells} <= YES | NO and not stated
    ):
        return _flags(rows, columns, chosen), tuple(columns)
    if not stated and (by_place := _by_place(cells)) is not None:
        return by_place[places], tuple(map(str, range(by_place.shape[1])))
    separator, missing = tag_separator(cells, options), _missing_among(_unlisted(cells), options)

    def names_in(cell: str) -> set[str]:
        if cell in missing:
            raise _no_class(cell)
        if (items := items_in(cell)) is None:
            items = [cell] if separator == "none" else cell.split(separator)
        names = {plain_label(item.strip()) for item in items} - {""}
        return {_stated(name, stated) for name in names} if stated else names

    sets, places = rows.parsed(columns[0], chosen, names_in, set[str]())
    names = stated or ordered_classes(set().union(*sets), None)
    if len(chosen) * len(names) > MOST_TAG_CELLS:
        cause = f"{len(names):,} tags are too many for its rows. Is {columns[0]} free text?"
        raise DataError(cause, kind="over a limit", where=rows.tables[0].path)
    slots = {name: slot for slot, name in enumerate(names)}
    vectors = np.zeros((len(sets), len(names)), np.float32)
    for vector, own in zip(vectors, sets, strict=True):
        vector[[slots[name] for name in own]] = 1
    return vectors[places], tuple(names)


def tag_separator(cells: list[str], options: Options) -> str:
    plain = _unlisted(cells)
    # Beside lists, or where an image has a row for each tag, a space is part of a name.
    usual = " " if len(plain) == len(cells) and not options.has_row_per_tag else "none"
    return options.tag_separator or next(filter("".join(plain).__contains__, "|;,"), usual)


def _unlisted(cells: list[str]) -> list[str]:
    return [cell for cell in cells if ITEM_SEPARATOR not in cell and not WRAPPED.fullmatch(cell)]


def values(rows: Rows, columns: list[str], chosen: np.ndarray, options: Options) -> Labels:
    def numbers(column: str) -> np.ndarray:
        cells = rows.distinct(column, chosen)[0]
        # 1,234 could be either, unless another cell shows that commas are decimal marks.
        decimal = any(re.search(r",(?!\d{3}$)\d|^-?(0|\d{4,}),", cell) for cell in cells)
        decimal &= not any("." in cell for cell in cells)

        def number(cell: str) -> float:
            cell = cell.replace("\N{MINUS SIGN}", "-")
            if not NUMBER.fullmatch(cell) or ("," in cell and not decimal):
                raise ValueError(f"{column} is {cell!r}, not plainly a number such as 1234.5.")
            return float(cell.replace(",", "."))

        found, places = rows.parsed(column, chosen, number, 0.0)
        return np.array(found)[places]

    exact = np.stack(list(map(numbers, columns)), axis=1)
    return exact if offset_of(exact) else exact.astype(np.float32), tuple(columns)


def offset_of(values: np.ndarray) -> tuple[float, ...]:
    """Each column's mean, where float32 would blur a column's differences, as for timestamps."""
    spread, steps = values.std(axis=0), np.spacing(np.abs(values).max(axis=0), dtype=np.float32)
    is_blurred = (np.ptp(values, axis=0) > 0) & (steps > FINEST * spread)
    return tuple(values.mean(axis=0).tolist()) if is_blurred.any() else ()


READERS = {"label": classes, "tags": tags, "value": values}


def has_label(rows: Rows, columns: list[str]) -> np.ndarray:
    """Return whether each row is labelled. A test table's cells are often empty, or -1."""
    is_labelled = np.zeros(len(rows), bool)
    for name in columns:
        cells, positions = rows.distinct(name, np.arange(len(rows)))
        is_labelled |= np.array([cell not in ("", "-1") for cell in cells], bool)[positions]
    return is_labelled


def _by_place(cells: list[str]) -> np.ndarray | None:
    """Where every cell is a 0 or a 1 for each tag."""
    rows = []
    for cell in cells:
        if not re.fullmatch(r"\W*[01](\.0*)?([\s,;|\x1f]+[01](\.0*)?)+\W*", cell):
            return None
        rows.append(re.findall(r"[01](?:\.0*)?", cell))
    return np.array(rows, np.float32) if len(set(map(len, rows))) == 1 else None


def _missing_among(cells: list[str], options: Options) -> set[str]:
    """Return the cells that stand for a missing label, and the few words among many numbers."""
    if options.mixed_labels:
        return set()
    words = {cell for cell in cells if cell and not NUMBER.fullmatch(cell)}
    numbers = set(cells) - words - {""}
    has_lists = any(re.search(r"\d[\s,;|]+\d|[])}]", word) for word in words)
    if len(words) < len(numbers) and not has_lists:
        missing = words
    else:
        marks = MISSING_AMONG_NUMBERS if numbers else MISSING
        missing = {word for word in words if word.lower() in marks}
    # Beside classes that count from 0, -1 marks an example that has no label.
    if "0" in numbers and {number for number in numbers if number.startswith("-")} == {"-1"}:
        return missing | {"-1"}
    return missing


def _no_class(cell: str) -> ValueError:
    mend = "Mend the row or, if it is one, set dataset.mixed_labels=true."
    return ValueError(f"{cell} looks like a missing label, and no class. {mend}")


def _flags(rows: Rows, columns: list[str], chosen: np.ndarray) -> np.ndarray:
    def flags(column: str) -> np.ndarray:
        cells = {plain_label(cell) for cell in rows.distinct(column, chosen)[0]}

        def flag(cell: str) -> bool:
            word = plain_label(cell).lower()
            if word not in YES | NO or (word == "-1" and "0" in cells):
                raise ValueError(f"{column} is {cell!r}. Its labels are 0 and 1, or -1 and 1.")
            return word in YES

        found, places = rows.parsed(column, chosen, flag, False)
        return np.array(found, np.float32)[places]

    return np.stack(list(map(flags, columns)), axis=1)


def _stated(number: str, names: list[str]) -> str:
    if not is_number(number) or int(number) >= len(names):
        raise ValueError(f"{number} is not among the file's {len(names)} classes.")
    return names[int(number)]


def plain_label(cell: str) -> str:
    """Return a label in one spelling. A spreadsheet writes 3 as 3.0, and NumPy as 3.000000e+00."""
    label = unicodedata.normalize("NFC", cell)
    if whole := re.fullmatch(r"(-?\d+)([.,]0{1,2})?", label):
        return whole[1]
    # 1,000 and 1.000 could be one or a thousand.
    if NUMBER.fullmatch(label) and not re.search(r"[1-9][.,]000$", label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return label
