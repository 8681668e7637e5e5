"""The table of examples. A layout makes it once, and every later stage reads it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from pipelines.core import DataError, UserError, caught

Value = TypeVar("Value")
# Keys that a loaded example may have beside its fields.
REPAIRED = "repaired"  # its file was damaged but usable
REDUCED = "reduced"  # it was decoded at a smaller scale, which only training may do
BOX = "real_box"  # the part of a frame that is no padding: top, left, bottom, right
ORIGINAL = "original"  # its resize is left to the frame: an images.Original


class Records(Protocol):
    """A file that holds many images."""

    def __len__(self) -> int: ...
    def __getitem__(self, number: int) -> bytes: ...


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Plain data, which pickles. Every array has a row for each example."""

    root: Path
    layout: str  # how the root was read, in words
    # The same wherever the root is, so the held-out part is chosen by them.
    names: np.ndarray
    splits: np.ndarray  # as the data gives them: train, val or test
    # What loading reads: a column of paths for each image, relative to the root or absolute.
    files: tuple[np.ndarray, ...]
    records: np.ndarray | None = None  # the number of each one's record in its first file, or -1
    containers: Mapping[str, Records] = field(default_factory=dict)  # those files, by their paths
    common_files: tuple[str, ...] = ()  # what loading reads for many examples at once
    given: np.ndarray | None = None  # what else it needs of each, such as points from a list
    corners: np.ndarray | None = None  # the top and the left of each tile of a scene, or -1
    context: Any = None  # what it needs of all, such as the meaning of a mask's ids
    # The fields that are known without loading. Classes are names, until they get their slots.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of loaded points and vectors
    # Where the data states them: a label's classes in order, or the names of a vector's entries.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    pixel_counts: np.ndarray | None = None  # of each of the mask's classes
    groups: np.ndarray | None = None  # where a table has a column of them
    ids: np.ndarray | None = None  # what a table calls each one, as it is written there
    # How a table was written, for a submission: image_column, id_column, labels, tag_separator.
    wording: dict[str, Any] = field(default_factory=dict)
    # For messages, such as "train.csv, row " and 7. The first file serves where there are none.
    places: tuple[np.ndarray, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.names)

    def rows_of(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.any([self.splits == split for split in splits], axis=0))

    def path(self, row: int, part: int = 0) -> str:
        return os.path.join(self.root, self.files[part][row])

    def record(self, row: int) -> int:
        return int(self.records[row]) if self.containers and self.records is not None else -1

    def file(self, row: int, part: int = 0) -> str | bytes:
        """A path, or a record's bytes."""
        record = self.record(row)
        return self.path(row, part) if record < 0 else self.containers[self.files[0][row]][record]

    def where(self, row: int) -> str:
        return "".join(str(each[row]) for each in self.places) if self.places else self.path(row)

    def fault(self, row: int, cause: str, kind: str = "bad line") -> DataError:
        return DataError(cause, kind=kind, where=self.where(row))

    def take(self, rows: np.ndarray) -> "Examples":
        return replace(self, **self.cells(rows))

    def cells(self, rows: np.ndarray) -> dict[str, Any]:
        """All that differs from row to row, by the names of this class's fields."""

        def taken(column: Any) -> Any:
            if isinstance(column, tuple):
                return tuple(map(taken, column))
            return None if column is None else column[rows]

        names: tuple[str, ...] = (
            "names",
            "splits",
            "files",
            "records",
            "given",
            "groups",
            "ids",
            "places",
        )
        names += ("corners", "pixel_counts")
        columns = {name: column[rows] for name, column in self.columns.items()}
        return {name: taken(getattr(self, name)) for name in names} | {"columns": columns}

    def with_columns(self, **columns: np.ndarray) -> "Examples":
        return replace(self, columns=self.columns | columns)


def of_files(root: Path, layout: str, found: Mapping[str, Sequence[Sequence[Path]]]) -> Examples:
    """From each split's examples, each of which is its files."""
    rows = [files for each in found.values() for files in each]
    files = tuple(texts([relative(p, root) for p in part]) for part in zip(*rows, strict=True))
    names = files[0] if rows else texts([])
    splits = repeated(list(found), [len(each) for each in found.values()])
    table = Examples(root=root, layout=layout, names=names, splits=splits, files=files)
    return table.with_columns(path=text_column(names))


def first_readable(table: Examples, read: Callable[[int], Value]) -> Value:
    """For what must be learned from a training example, though the first may be bad."""
    faults = []
    for row in table.rows_of("train")[:100]:
        if not isinstance(found := caught(read, row), DataError):
            return found
        faults.append(found.at(table.where(row)))
    raise faults[0] if faults else UserError(f"{table.root} has no training examples.")


def relative(path: str | Path, root: Path) -> str:
    return str(path).removeprefix(f"{root}/")


def texts(values: Sequence[object]) -> np.ndarray:
    """As objects: NumPy's own text type gives every row the room of the longest."""
    return np.fromiter(values, object, len(values))


def repeated(values: Sequence[object], counts: Sequence[int]) -> np.ndarray:
    return np.repeat(texts(values), counts)


def text_column(names: np.ndarray) -> np.ndarray:
    """A file name that is not UTF-8 still opens, but cannot be a tensor as it is."""
    if all(map(str.isascii, names)):
        return names
    return texts([name.encode(errors="replace").decode() for name in names])
