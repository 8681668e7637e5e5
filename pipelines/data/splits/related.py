"""Examples that share a file, a group or an image, and so must lie on one side of any split."""

import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from pipelines.core import UserError
from pipelines.core.names import split_in
from pipelines.data.adapter import DatasetParts
from pipelines.data.examples import Examples, texts
from pipelines.data.splits.copies import find_originals
from pipelines.io.folders import file_numbers

NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d{1,2})?", re.ASCII)
ROBOFLOW_MARK = ".rf."  # as in IMG_1_jpg.rf.3f9a.jpg, between the photograph's name and a hash


@dataclass(frozen=True)
class Links:
    """Pairs of a row and a thing that it has, such as a file or a group."""

    count: int  # of the table's rows
    rows: np.ndarray
    things: np.ndarray

    def units(self) -> np.ndarray:
        """For each row, a number that it shares with every row that is linked to it."""
        order = np.argsort(self.things, kind="stable")
        shared = np.flatnonzero(np.diff(self.things[order]) == 0)
        if not len(shared):
            return np.arange(self.count)
        from scipy.sparse import coo_array, csgraph

        ends = self.rows[order[shared]], self.rows[order[shared + 1]]
        graph = coo_array((np.ones(len(shared), bool), ends), (self.count, self.count))
        return np.asarray(csgraph.connected_components(graph, directed=False)[1])

    def among(self, rows: np.ndarray) -> "Links":
        kept = self._has(rows)
        return Links(self.count, self.rows[kept], self.things[kept])

    def shared(self, rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the rows that share something with the others, each with such another."""
        ours, theirs = self.among(rows), self.among(others)
        found = np.flatnonzero(np.isin(ours.things, theirs.things))
        order = np.argsort(theirs.things, kind="stable")
        partners = theirs.rows[order[np.searchsorted(theirs.things[order], ours.things[found])]]
        linked, firsts = np.unique(ours.rows[found], return_index=True)
        return linked, partners[firsts]

    def __or__(self, other: "Links") -> "Links":
        rows, things = (self.rows, other.rows), (self.things, other.things)
        return Links(self.count, np.concatenate(rows), np.concatenate(things))

    def _has(self, rows: np.ndarray) -> np.ndarray:
        chosen = np.zeros(self.count, bool)
        chosen[rows] = True
        return chosen[self.rows]


def by_file(table: Examples) -> Links:
    """The records of one file are as many things."""
    paths = np.concatenate([texts([]), *table.files])
    kept = np.flatnonzero(paths != "")
    things = file_numbers(table.root, paths if len(kept) == len(paths) else paths[kept])
    rows = kept % max(len(table), 1)
    if table.containers and table.records is not None:
        things = things + table.records[rows]
    return Links(len(table), rows, things)


def by_copy(table: Examples, files: Links, parts: DatasetParts) -> Links:
    """Return the links by file, in which copies of an input image count as one file.

    Copies have identical bytes, or are Roboflow's augmented versions of one photograph.
    """
    # The links start with the first file of each row that has one.
    count = int(np.count_nonzero(table.files[0] != "")) if table.files else 0
    if not count:
        return files
    inputs, firsts, positions = np.unique(
        files.things[:count], return_index=True, return_inverse=True
    )
    order = np.argsort(firsts)  # The files' numbers differ between processes, and rows do not.
    originals = inputs.copy()
    originals[order] = inputs[order][find_originals(table, files.rows[firsts[order]], parts)]
    copies = np.flatnonzero((originals != inputs)[positions])
    # A copy is linked to its original. It stays linked to its own file only where that file may
    # be another row's target.
    things = files.things.copy()
    things[copies] = originals[positions[copies]]
    links = Links(files.count, files.rows, things)
    if len(table.files) > 1:
        links |= Links(files.count, files.rows[copies], files.things[copies])
    marked = [row for row, name in enumerate(table.names) if ROBOFLOW_MARK in name]
    marked = [row for row in marked if roboflow_original(table.names[row])]
    if not marked:
        return links
    photographs = [hash(("photograph", roboflow_original(table.names[row]))) for row in marked]
    return links | Links(files.count, np.array(marked), np.array(photographs))


def roboflow_original(name: str) -> str | None:
    """Return the photograph of which a file is Roboflow's copy, or None for any other name.

    Its folders count, but for those of a split: cat/1_jpg and dog/1_jpg are two photographs.
    """
    *folders, file = name.split("/")
    if ROBOFLOW_MARK not in file:
        return None
    kept = [folder for folder in folders if not split_in(folder)]
    return "/".join([*kept, file.partition(ROBOFLOW_MARK)[0]])


def by_group(groups: np.ndarray) -> Links:
    numbers = {group: hash(("group", _spelled_plainly(str(group)))) for group in set(groups)}
    rows = np.flatnonzero(groups != "")
    return Links(len(groups), rows, np.fromiter(map(numbers.get, groups[rows]), np.int64))


def groups_of(table: Examples, pattern: str, needed: np.ndarray) -> np.ndarray:
    """A table's column, or what the pattern finds in each name. The `needed` rows must have one."""
    if (groups := table.groups) is None:
        try:
            matches = map(re.compile(pattern).search, table.names)
        except re.error as error:
            told = f"dataset.group_column={pattern} is no regular expression: {error}."
            raise UserError(told) from error
        groups = texts([("/".join(filter(None, m.groups())) or m[0]) if m else "" for m in matches])
    for row in needed[groups[needed] == ""][:1]:
        if table.groups is not None:
            raise table.fault(row, f"it has no {pattern}.")
        raise UserError(f"The pattern dataset.group_column={pattern} is not in {table.names[row]}.")
    return groups


def _spelled_plainly(group: str) -> Hashable:
    """7, 007 and 7.0 are one patient, as are P-7 and p07. Joining too many leaks nothing."""
    text = unicodedata.normalize("NFKC", group).casefold().strip().strip("'\"")
    if NUMBER.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize():f}" if len(text) < 28 else text
    words = re.findall(r"\d+|[^\d\s_\-.,/\\]+", re.sub(r"(?<=\d)\.0+$", "", text))
    return tuple(word.lstrip("0") if word.isdigit() else word for word in words) or text
