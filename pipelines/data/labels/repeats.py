"""Handling images that occur in several rows of a list or a table, with different labels."""

import numpy as np

from pipelines.core import report
from pipelines.data.examples import Examples

SPLIT_KEY_OFFSET = 1 << 40  # It is added to a file's hash, so that each split has different keys.


def find_first_rows(table: Examples) -> np.ndarray | None:
    """Return, for each row, its split's first row with the same image, or None with no repeats."""
    keys = np.fromiter(map(hash, table.files[0]), np.int64, len(table))
    if table.containers and table.records is not None:
        keys += table.records
    keys[table.splits != "train"] += SPLIT_KEY_OFFSET
    keys[table.splits == "test"] += SPLIT_KEY_OFFSET

    are_all_distinct = np.diff(np.sort(keys)).all()
    if are_all_distinct:
        return None
    _, first_rows, positions = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows[positions]


def resolve_repeated_images(table: Examples, field: str, first_rows: np.ndarray | None) -> Examples:
    """Merge the tags of an image's rows into one row, or report different classes or values.

    If no image's rows differ, all rows stay, because users repeat rows to balance a dataset.
    """
    if first_rows is None:
        return table

    column = table.columns[field]
    is_different = (column != column[first_rows]).reshape(len(table), -1).any(axis=1)
    different_rows = np.flatnonzero(is_different)
    if not len(different_rows):
        return table

    if field == "tags":
        merged_tags = column.copy()
        np.maximum.at(merged_tags, first_rows, column)
        return table.with_columns(tags=merged_tags).take(np.unique(first_rows))

    row = different_rows[0]
    cause = f"{table.get_location(first_rows[row])} gives the same image another {field}."
    if field == "label":
        cause += " For several labels per image, use dataset=image_table task=multilabel."
    cause += " If each row is an example of its own, set dataset.repeated_images=keep."
    report(table.make_error(row, cause, "one image with two labels"))
    return table
