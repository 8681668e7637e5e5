"""The columns of a table of run lengths: which one holds what, and what their cells mean."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError, UserError, collect_errors
from pipelines.core.names import format_list
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import sort_class_names
from pipelines.data.layouts import table_images
from pipelines.data.layouts.lists import ListSettings
from pipelines.data.layouts.other_tables import MAX_TABLE_LINE_LENGTH
from pipelines.data.layouts.rows import Rows, TablesBySplit
from pipelines.data.leftovers import BY_LEAVE_OUT
from pipelines.data.lookup import parse_class_from_id
from pipelines.data.splits.predefined import find_split_column
from pipelines.io import run_lengths
from pipelines.io.cells import INDEX_COLUMN_NAME, Syntax

NUM_PROBE_CELLS = 100  # examined to tell whether a column holds run lengths
MAX_CLASSES = 254  # A mask is 8-bit, with 0 for the background and 255 for ignored pixels.


def is_mask_table(path: Path) -> bool:
    """Return whether a file is a readable CSV or TSV with run lengths, and not a submission."""
    if path.suffix.lower() not in (".csv", ".tsv") or "submission" in path.name.lower():
        return False
    with suppress(UserError), collect_errors():
        return bool(_find_rle_columns(read_rows({None: [path]})))
    return False


def read_rows(tables: TablesBySplit) -> Rows:
    """Read tables whose lines may be as long as the run lengths of a very large mask."""
    return Rows(tables, Syntax(), MAX_TABLE_LINE_LENGTH)


def remove_left_out_columns(index: FileIndex, rows: Rows) -> None:
    """Remove the columns that dataset.leave_out names from `rows.names`, and count them."""
    left_out_columns = [name for name in rows.names if index.leftovers.is_left_out(name)]
    for name in left_out_columns:
        rows.names.remove(name)
        index.leftovers.count_left_out("column(s)", BY_LEAVE_OUT, name)


def _find_rle_columns(rows: Rows) -> list[str]:
    """Return the columns in which most cells are run lengths.

    If the table has a header, only columns with a name such as EncodedPixels or rle count.
    """

    def has_run_lengths(name: str) -> bool:
        """Return whether most of a column's first non-empty cells are run lengths."""
        cells = [
            cell for cell in rows.get_column(name) if cell.lower() not in run_lengths.EMPTY_CELLS
        ]
        sample = cells[:NUM_PROBE_CELLS]
        return 2 * sum(bool(run_lengths.RLE_CELL.fullmatch(cell)) for cell in sample) > len(sample)

    candidates = rows.names
    if rows.tables[0].header:
        candidates = [name for name in candidates if run_lengths.RLE_COLUMN_NAME.search(name)]
    return [name for name in candidates if has_run_lengths(name)]


def choose_rle_column(index: FileIndex, rows: Rows) -> str:
    """Return the column of run lengths. It is an error if there is none, or more than one."""
    rle_columns = _find_rle_columns(rows)
    if not rle_columns:
        raise UserError(f"{rows.columns_description} None has run lengths, such as `1 3 10 5`.")

    rle_column, *unread_columns = rle_columns
    if unread_columns:
        cause = (
            f"it has run lengths in {format_list(unread_columns)}, and only {rle_column} is read."
        )
        remedy = "Give each class a row, with a column called class."
        index.leftovers.reject_unread(",".join(unread_columns), cause, rows.tables[0].path, remedy)
    return rle_column


def choose_other_columns(
    index: FileIndex, rows: Rows, rle_column: str, label_column: str | None, folders: list[Path]
) -> tuple[str, str | None, str | None]:
    """Return the column of images, and the columns of classes and of splits if there are any."""
    candidates = [
        name for name in rows.names if name != rle_column and not INDEX_COLUMN_NAME.fullmatch(name)
    ]
    if label_column and label_column not in candidates:
        raise UserError(f"{rows.columns_description} Name one of them as dataset.label_column.")
    usual_column = next(filter(run_lengths.CLASS_COLUMN_NAME.fullmatch, candidates), None)
    class_column = label_column or usual_column
    split_column = find_split_column(rows, candidates)

    candidates = [name for name in candidates if name not in (class_column, split_column)]
    remedy = "Keep that column, and remove the others that could name them."
    image_column = table_images.find_image_column(
        index, rows, candidates, folders, ListSettings(), remedy
    )
    return image_column, class_column, split_column


def read_labels(rows: Rows, image_column: str, class_column: str | None) -> list[str]:
    """Return each row's class: from its column, from an id such as a.jpg_1, or else ""."""
    if class_column:
        labels = rows.get_column(class_column).tolist()
    else:
        labels = [parse_class_from_id(cell) for cell in rows.get_column(image_column).tolist()]
    return [label.removesuffix(".0") for label in labels]


def read_runs(
    rows: Rows, rle_column: str, labels: list[str]
) -> tuple[list[np.ndarray], list[str], dict[int, DataError]]:
    """Parse the table's runs. Return them for each row, the class names, and the errors by row.

    A row's runs are [runs, 3], as start, end and class index. Index 0 is left for the background.
    """
    spans_by_row = []
    errors = {}
    for row, cell in enumerate(rows.get_column(rle_column).tolist()):
        try:
            spans_by_row.append(run_lengths.parse_runs(cell))
        except ValueError as error:
            spans_by_row.append(run_lengths.parse_runs(""))
            errors[row] = rows.make_error(row, str(error))

    non_empty_rows = [row for row, spans in enumerate(spans_by_row) if len(spans)]
    class_names = sort_class_names((labels[row] for row in non_empty_rows), None)
    if "" in class_names and len(class_names) > 1:
        bad_row = next(row for row in non_empty_rows if not labels[row])
        raise rows.make_error(bad_row, "it has run lengths and no class.")
    if len(class_names) > MAX_CLASSES:
        raise UserError(
            f"{rows.tables[0].path} has {len(class_names):,} classes, and a mask can have at most "
            f"{MAX_CLASSES}."
        )

    class_indices = {name: class_index for class_index, name in enumerate(class_names, 1)}
    runs_by_row = [
        np.column_stack([spans, np.full(len(spans), class_indices.get(label, 0))])
        for spans, label in zip(spans_by_row, labels, strict=True)
    ]
    return runs_by_row, class_names, errors
