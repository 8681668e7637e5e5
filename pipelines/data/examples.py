"""The table of examples. A reader makes it once, and every later stage reads it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from pipelines.core import DataError, UserError, caught
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.io.decoding import File

if TYPE_CHECKING:
    from pipelines.data.source import Source

Value = TypeVar("Value")
# Keys that a loaded example may have beside its fields.
ORIGINAL_SIZE = "original_size"  # the input's upright height and width, before the load steps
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
    # These are the same wherever the root is, so the held-out part is chosen by them.
    names: np.ndarray
    # The split that the data states for each. It is empty until the splitter has seen the rows.
    splits: np.ndarray = field(default_factory=lambda: texts([]))
    # What loading reads: a column of paths for each file, relative to the root or absolute.
    files: tuple[np.ndarray, ...]
    input_parts: tuple[int, ...] = (0,)  # the columns of `files` that make up the input image
    records: np.ndarray | None = None  # each one's number in its container or source, or -1
    containers: Mapping[str, Records] = field(default_factory=dict)  # by their paths
    image_key: str | None = None  # the part of a record that is its image, where there is a choice
    sources: Mapping[str, "Source"] = field(default_factory=dict)  # a user's, by split
    common_files: tuple[str, ...] = ()  # what loading reads for many examples at once
    annotations: AnnotationColumn | None = None
    corners: np.ndarray | None = None  # the top and the left of each tile of a scene, or -1
    # The fields that are known without loading. Classes are names, until they get their indices.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of loaded points and vectors
    # Where the data states them: a label's classes in order, or the names of a vector's entries.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    groups: np.ndarray | None = None  # where a table has a column of them
    ids: np.ndarray | None = None  # what a table calls each one, as it is written there
    # How a table was written, for a submission: image_column, id_column, labels, tag_separator.
    wording: dict[str, Any] = field(default_factory=dict)
    # For messages, such as "train.csv, row " and 7. The first file serves where there are none.
    places: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def pixel_counts(self) -> np.ndarray | None:
        """[examples, classes]: the pixels of each class, where the annotations are masks."""
        return None if self.annotations is None else self.annotations.pixel_counts

    def __len__(self) -> int:
        return len(self.names)

    def rows_of(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.any([self.splits == split for split in splits], axis=0))

    def path(self, row: int, part: int = 0) -> str:
        return os.path.join(self.root, self.files[part][row])

    def record(self, row: int) -> int:
        return int(self.records[row]) if self.containers and self.records is not None else -1

    def file(self, row: int) -> File:
        """Return a row's input image: a path, a path for each band, or a record's bytes."""
        if (record := self.record(row)) >= 0:
            return self.containers[self.files[0][row]][record]
        if len(self.input_parts) > 1:
            return tuple(self.path(row, part) for part in self.input_parts)
        return self.path(row)

    def where(self, row: int) -> str:
        return "".join(str(each[row]) for each in self.places) if self.places else self.path(row)

    def fault(self, row: int, cause: str, kind: str = "bad line") -> DataError:
        return DataError(cause, kind=kind, where=self.where(row))

    def take(self, rows: np.ndarray) -> "Examples":
        return replace(self, **self.cells(rows))

    def cells(self, rows: np.ndarray) -> dict[str, Any]:
        """Return these rows of all that differs from row to row, by this class's field names."""
        cells: dict[str, Any] = {
            "splits": self.splits[rows] if len(self.splits) else self.splits,
            "files": tuple(column[rows] for column in self.files),
            "columns": {name: column[rows] for name, column in self.columns.items()},
        }
        for name in ("names", "records", "corners", "groups", "ids"):
            if (column := getattr(self, name)) is not None:
                cells[name] = column[rows]
        if self.places is not None:
            cells["places"] = self.places[0][rows], self.places[1][rows]
        if self.annotations is not None:
            cells["annotations"] = self.annotations.take(rows)
        return cells

    def with_columns(self, **columns: np.ndarray) -> "Examples":
        return replace(self, columns=self.columns | columns)


def from_files(root: Path, layout: str, rows: Sequence[Sequence[str | Path]]) -> Examples:
    """Return a table in which each row is the files of one example, with its image first."""
    columns = zip(*rows, strict=True) if rows else [()]
    files = tuple(texts([relative(path, root) for path in column]) for column in columns)
    table = Examples(root=root, layout=layout, names=files[0], files=files)
    return table.with_columns(path=text_column(table.names))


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
