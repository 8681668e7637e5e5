"""Images that several rows label differently."""

import numpy as np

from pipelines.core import report
from pipelines.data.examples import Examples

KEEP = "If each row is an example of its own, set dataset.repeated_images=keep."


def first_rows(table: Examples) -> np.ndarray | None:
    """For each row, the first of its split that names its file. None if no file is repeated."""
    keys = np.fromiter(map(hash, table.files[0]), np.int64, len(table))
    keys += table.records if table.containers and table.records is not None else 0
    keys[table.splits != "train"] += 1 << 40
    keys[table.splits == "test"] += 1 << 40
    if np.diff(np.sort(keys)).all():
        return None
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[places]


def one_answer_each(table: Examples, field: str, firsts: np.ndarray | None) -> Examples:
    """An image's tags are joined. Rows that only repeat one another stay, as they balance a set."""
    if firsts is None:
        return table
    column = table.columns[field]
    differing = np.flatnonzero((column != column[firsts]).reshape(len(table), -1).any(axis=1))
    if len(differing) and field == "tags":
        np.maximum.at(joined := column.copy(), firsts, column)
        return table.with_columns(tags=joined).take(np.unique(firsts))
    for row in differing[:1]:
        cause = f"{table.where(firsts[row])} gives the same image another {field}."
        mend = "For several an image, use dataset=image_table task=multilabel. " * (
            field == "label"
        )
        report(table.fault(row, f"{cause} {mend}{KEEP}", "one image with two labels"))
    return table
