"""Finds related examples, which share a file, a group or an image and so must share a split."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from pipelines.core import UserError
from pipelines.core.names import find_split_in_name
from pipelines.data.adapter import DatasetParts
from pipelines.data.examples import Examples, to_object_array
from pipelines.data.splits.duplicates import find_originals
from pipelines.io.folders import compute_file_ids

NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d{1,2})?", re.ASCII)
DECIMAL_PRECISION = 28  # `Decimal` rounds a number with more digits than this.
# Roboflow puts this between a photograph's name and a hash, as in IMG_1_jpg.rf.3f9a.jpg.
ROBOFLOW_MARK = ".rf."


@dataclass(frozen=True)
class Links:
    """Pairs of a table row and a key, which is a number for a file, a group or a photograph.

    A row may have several keys. Rows that share a key are related.
    """

    num_rows: int  # in the whole table
    rows: np.ndarray  # [links]
    keys: np.ndarray  # [links]

    def find_units(self) -> np.ndarray:
        """Return a unit number for each row. Rows related even through other rows share one."""
        order = np.argsort(self.keys, kind="stable")
        repeats = np.flatnonzero(np.diff(self.keys[order]) == 0)
        if not len(repeats):
            return np.arange(self.num_rows)

        from scipy.sparse import coo_array, csgraph

        edges = self.rows[order[repeats]], self.rows[order[repeats + 1]]
        graph = coo_array((np.ones(len(repeats), bool), edges), (self.num_rows, self.num_rows))
        _, components = csgraph.connected_components(graph, directed=False)
        return np.asarray(components)

    def select_rows(self, rows: np.ndarray) -> "Links":
        """Return only the links of these rows."""
        is_row_selected = np.zeros(self.num_rows, bool)
        is_row_selected[rows] = True
        is_link_selected = is_row_selected[self.rows]
        return Links(self.num_rows, self.rows[is_link_selected], self.keys[is_link_selected])

    def find_overlap(
        self, rows: np.ndarray, other_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return those of `rows` that share a key with `other_rows`, and a partner for each."""
        links = self.select_rows(rows)
        other_links = self.select_rows(other_rows)
        matches = np.flatnonzero(np.isin(links.keys, other_links.keys))

        order = np.argsort(other_links.keys, kind="stable")
        positions = np.searchsorted(other_links.keys[order], links.keys[matches])
        partners = other_links.rows[order[positions]]

        matching_rows, first_matches = np.unique(links.rows[matches], return_index=True)
        return matching_rows, partners[first_matches]

    def __or__(self, other: "Links") -> "Links":
        """Return the links of both objects together."""
        rows = np.concatenate([self.rows, other.rows])
        keys = np.concatenate([self.keys, other.keys])
        return Links(self.num_rows, rows, keys)


def link_by_file(table: Examples) -> Links:
    """Link each row to its files, column by column. Each record of a container counts as a file."""
    paths = np.concatenate([to_object_array([]), *table.files])
    positions = np.flatnonzero(paths != "")
    if len(positions) < len(paths):
        paths = paths[positions]

    keys = compute_file_ids(table.root, paths)
    rows = positions % max(len(table), 1)
    if table.containers and table.records is not None:
        keys = keys + table.records[rows]
    return Links(len(table), rows, keys)


def link_duplicates(table: Examples, file_links: Links, parts: DatasetParts) -> Links:
    """Return the links by file, changed so that duplicates of an input image count as one file.

    Duplicates have identical bytes, or are Roboflow's augmented versions of one photograph.
    """
    # `file_links` starts with the input file of each row that has one.
    input_count = int(np.count_nonzero(table.files[0] != "")) if table.files else 0
    if not input_count:
        return file_links

    input_keys, first_links, input_indices = np.unique(
        file_links.keys[:input_count], return_index=True, return_inverse=True
    )
    # The inputs are compared in row order, because their keys differ between processes.
    order = np.argsort(first_links)
    original_positions = find_originals(table, file_links.rows[first_links[order]], parts)
    original_keys = input_keys.copy()
    original_keys[order] = input_keys[order][original_positions]
    duplicate_links = np.flatnonzero((original_keys != input_keys)[input_indices])

    # A duplicate takes the key of its original.
    keys = file_links.keys.copy()
    keys[duplicate_links] = original_keys[input_indices[duplicate_links]]
    links = Links(file_links.num_rows, file_links.rows, keys)
    # It keeps its own key too if its file may be another row's target.
    if len(table.files) > 1:
        links |= Links(
            file_links.num_rows, file_links.rows[duplicate_links], file_links.keys[duplicate_links]
        )
    return _add_roboflow_links(table, links)


def _add_roboflow_links(table: Examples, links: Links) -> Links:
    """Return the links, with each Roboflow file also linked to the photograph it was made from."""
    names = table.names_in_roots
    # The first test is a quick filter for tables with millions of rows.
    rows = [
        row
        for row, name in enumerate(names)
        if ROBOFLOW_MARK in name and parse_roboflow_original(name)
    ]
    if not rows:
        return links
    keys = [hash(("photograph", parse_roboflow_original(names[row]))) for row in rows]
    return links | Links(links.num_rows, np.array(rows), np.array(keys))


def parse_roboflow_original(name: str) -> str | None:
    """Return the name of the photograph that a Roboflow file came from, or None for other files.

    Folders are kept, except those of splits: cat/1_jpg and dog/1_jpg are two photographs.
    """
    *folders, file = name.split("/")
    if ROBOFLOW_MARK not in file:
        return None
    non_split_folders = [folder for folder in folders if not find_split_in_name(folder)]
    return "/".join([*non_split_folders, file.partition(ROBOFLOW_MARK)[0]])


def link_by_group(groups: np.ndarray) -> Links:
    """Link each row to its group, if it has one. Spellings such as 7 and 007 are one group."""
    key_by_group = {group: hash(("group", _normalize_group(str(group)))) for group in set(groups)}
    rows = np.flatnonzero(groups != "")
    return Links(len(groups), rows, np.fromiter(map(key_by_group.get, groups[rows]), np.int64))


def find_groups(table: Examples, group_column: str, required_rows: np.ndarray) -> np.ndarray:
    """Return each row's group, or "" if it has none. Raise an error if a required row has none.

    The groups are the table's own, or else what `group_column` matches in each name as a regex.
    """
    groups = table.groups
    if groups is None:
        groups = _match_groups(table.names_in_roots, group_column)

    rows_without_group = required_rows[groups[required_rows] == ""]
    if len(rows_without_group):
        row = rows_without_group[0]
        if table.groups is not None:
            raise table.make_error(row, f"it has no {group_column}.")
        raise UserError(
            f"The pattern dataset.group_column={group_column} is not in {table.names[row]}."
        )
    return groups


def _match_groups(names: np.ndarray, pattern: str) -> np.ndarray:
    """Return what a regex captures in each name, or its whole match, or "" if it does not match."""
    try:
        regex = re.compile(pattern)
    except re.error as error:
        message = f"dataset.group_column={pattern} is not a valid regular expression: {error}."
        raise UserError(message) from error

    groups = []
    for name in names:
        match = regex.search(name)
        if match:
            captured = "/".join(filter(None, match.groups()))
            groups.append(captured or match[0])
        else:
            groups.append("")
    return to_object_array(groups)


def _normalize_group(group: str) -> Hashable:
    """Return a key that is equal for spellings of one group: 7, 007 and 7.0, or P-7 and p07.

    Merging too many groups is safe, because it cannot leak examples between splits.
    """
    text = unicodedata.normalize("NFKC", group).casefold().strip().strip("'\"")
    if NUMBER.fullmatch(text):
        if len(text) >= DECIMAL_PRECISION:
            return text
        return f"{Decimal(text.replace(',', '.')).normalize():f}"

    without_decimal_zeros = re.sub(r"(?<=\d)\.0+$", "", text)
    words = re.findall(r"\d+|[^\d\s_\-.,/\\]+", without_decimal_zeros)
    if not words:
        return text
    return tuple(word.lstrip("0") if word.isdigit() else word for word in words)
