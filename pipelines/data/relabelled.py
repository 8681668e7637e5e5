"""An image that is in several roots is one example, with the labels of the last of those roots."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from pipelines.core import DataError, log
from pipelines.core.names import format_list
from pipelines.data.adapter import DatasetParts
from pipelines.data.examples import Examples
from pipelines.data.splits import related


def keep_latest_labels(table: Examples, parts: DatasetParts) -> Examples:
    """Return a joined table without the rows whose image a later root has too, and log those.

    The later row takes the earlier one's place in the splits, so that the image does not move.
    Only a root that is all val or all test takes an image out of another split.
    """
    assert table.origins is not None
    splits_by_root = defaultdict(set)
    for root_index, split in zip(_list_roots(table), table.splits, strict=True):
        splits_by_root[root_index].add(split)
    reserved_roots = [root for root, splits in splits_by_root.items() if "train" not in splits]

    origins, splits = table.origins.copy(), table.splits.copy()
    is_kept = np.ones(len(table), bool)
    relabelled = []
    repeats = _find_repeats(table, parts)
    for rows in repeats:
        roots = _list_roots(table, rows)
        later_rows = rows[roots == roots[-1]]
        is_kept[rows[roots < roots[-1]]] = False

        reserved_rows = rows[np.isin(roots, reserved_roots)]
        first_rows = reserved_rows if len(reserved_rows) else rows[roots == roots[0]]
        # Within a root, a copy in val or test displaces those in train.
        first = min(first_rows, key=lambda row: (table.splits[row] == "train", table.origins[row]))
        splits[later_rows] = table.splits[first]
        for row in later_rows:
            origins[row] = table.origins[first]
        if not _have_same_labels(table, rows[roots < roots[-1]][-1], later_rows[0], parts):
            relabelled.append(table.names[later_rows[0]])

    if repeats:
        examples = f", such as {format_list(relabelled, 3)}" if relabelled else ""
        log.info(
            "%s image(s) are in several roots, and count once. %s of them have different labels%s. "
            "The later root's labels are used.",
            f"{len(repeats):,}",
            f"{len(relabelled):,}",
            examples,
        )
    return replace(table, origins=origins, splits=splits).take(np.flatnonzero(is_kept))


def _list_roots(table: Examples, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the index of the root of each of these rows, or of every row."""
    assert table.origins is not None
    origins = table.origins if rows is None else table.origins[rows]
    return np.array([origin.root_index for origin in origins])


def _find_repeats(table: Examples, parts: DatasetParts) -> list[np.ndarray]:
    """Return the rows of each image, or tile of a scene, whose bytes are in several roots."""
    rows_by_image = defaultdict(list)
    links = related.link_duplicates(table, related.link_by_file(table), parts)
    input_rows = np.flatnonzero(table.files[0] != "")
    for row, key in zip(input_rows.tolist(), links.keys.tolist(), strict=False):
        corner = () if table.corners is None else table.corners[row].tolist()
        rows_by_image[key, *corner].append(row)

    groups = (np.array(rows) for rows in rows_by_image.values() if len(rows) > 1)
    return [rows for rows in groups if len(set(_list_roots(table, rows))) > 1]


def _have_same_labels(table: Examples, first: int, second: int, parts: DatasetParts) -> bool:
    """Return whether two rows of one image have the same labels, in whichever formats."""
    for name, column in table.columns.items():
        if name != "path" and not np.array_equal(column[first], column[second]):
            return False
    if not table.annotations:
        return True

    decoder = parts.images.decoder
    try:
        size = decoder.read_size(decoder.open(parts.reader.get_encoded_image(table, first)))
        return table.annotations.are_alike(first, second, size)
    except DataError:  # Loading reports the error.
        return False
