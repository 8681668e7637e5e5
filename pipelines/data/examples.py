"""`Examples`, the table of a dataset's examples. A reader builds it, and later stages read it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from pipelines.core import DataError, UserError, catch_data_error
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.io.decoding import File

if TYPE_CHECKING:
    from pipelines.data.source import Source

Value = TypeVar("Value")

# Keys that a loaded example may have in addition to its fields.
# The input image's height and width, after EXIF orientation and before the load steps.
ORIGINAL_SIZE = "original_size"
# The image file was damaged, but usable.
REPAIRED = "repaired"
# The image was decoded at a reduced scale, which only training may do.
REDUCED = "reduced"
# The part of the frame that is not padding, as top, left, bottom, right.
REAL_BOX = "real_box"
# An `io.images.OriginalSize`, which is present if the image's resize is left to the crop.
ORIGINAL = "original"

MAX_READ_ATTEMPTS = 100  # training examples tried in the search for one that is valid


class Records(Protocol):
    """A container: a file such as a TFRecord or a tar, with a record of bytes for each image."""

    def __len__(self) -> int:
        """Return the number of records."""

    def __getitem__(self, index: int, /) -> bytes:
        """Return the bytes of one record."""


class Origin(NamedTuple):
    """Where an example of joined roots first came from, which decides whether it is held out."""

    root_index: int
    name: str  # within that root
    label: int  # its class index within that root, or 0
    gives_val: bool  # whether a part of that root is held out by default


@dataclass(frozen=True, kw_only=True)
class Examples:
    """A table with a row for each example: where its files are, its labels, and its split.

    The table holds no pixels, and can be pickled. Every array has one entry for each row.
    """

    root: Path
    # If several roots are joined: all of them, of which `root` is the first, and each row's
    # `Origin`.
    roots: tuple[Path, ...] = ()
    origins: np.ndarray | None = None
    # A description of how the root was read, for the log.
    layout: str
    # Names do not change when the root moves, so the held-out examples are chosen by name.
    names: np.ndarray
    # Each row's predefined split. The array is empty until the splitter has seen the rows.
    splits: np.ndarray = field(default_factory=lambda: to_object_array([]))

    # A column of paths for each file that an example reads, relative to the root or absolute.
    files: tuple[np.ndarray, ...]
    # The columns of `files` that make up the input image. There are several for one file per band.
    input_parts: tuple[int, ...] = (0,)
    # Each row's index within its container or its `Source`, or -1.
    records: np.ndarray | None = None
    # The files that hold many images, by path.
    containers: Mapping[str, Records] = field(default_factory=dict)
    # The key of the image within a record, if records have several keys.
    image_key: str | None = None
    # What a user's `read` returned, by split.
    sources: Mapping[str, "Source"] = field(default_factory=dict)
    # The files that many examples read, such as a table or an archive.
    common_files: tuple[str, ...] = ()
    annotations: AnnotationColumn | None = None
    # [rows, 2]: the top and left of each tile of a scene, or -1 for a row that is a whole image.
    corners: np.ndarray | None = None

    # The fields that are known without loading. Labels are class names at first, then indices.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    # The shapes of the loaded fields that are points or vectors.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # By field, if the data defines them: the class names in order, or a vector's entry names.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Each row's group, if a table has a column of groups.
    groups: np.ndarray | None = None
    # Each row's id, exactly as its table spells it.
    ids: np.ndarray | None = None
    # How the table was written, so that a submission can match it. The keys are image_column,
    # id_column, labels and tag_separator.
    table_conventions: dict[str, Any] = field(default_factory=dict)
    # Each row's location for messages, in two parts such as "train.csv, row " and 7. Without
    # them, messages name the row's first file.
    locations: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def pixel_counts(self) -> np.ndarray | None:
        """The [rows, classes] number of pixels of each class, or None if there are no masks."""
        return None if self.annotations is None else self.annotations.pixel_counts

    @property
    def names_in_roots(self) -> np.ndarray:
        """Each example's name without that of its root, which joined roots put before it."""
        if self.origins is None:
            return self.names
        return to_object_array([origin.name for origin in self.origins])

    def __len__(self) -> int:
        """Return the number of examples."""
        return len(self.names)

    def describe_roots(self) -> str:
        """Return the root's path, or the list of several as dataset.root takes it."""
        return f"[{','.join(map(str, self.roots))}]" if self.roots else str(self.root)

    def find_rows(self, *splits: str) -> np.ndarray:
        """Return the indices of the rows that are in any of these predefined splits."""
        return np.flatnonzero(np.any([self.splits == split for split in splits], axis=0))

    def get_path(self, row: int, part: int = 0) -> str:
        """Return the full path of one of a row's files. `part` is the column of `files`."""
        return os.path.join(self.root, self.files[part][row])

    def get_record_index(self, row: int) -> int:
        """Return the index of a row's record in its container, or -1 if it is not in one."""
        if not self.containers or self.records is None:
            return -1
        return int(self.records[row])

    def get_input_file(self, row: int) -> File:
        """Return a row's input image as a path, a path for each band, or a record's bytes."""
        record_index = self.get_record_index(row)
        if record_index >= 0:
            return self.containers[self.files[0][row]][record_index]
        if len(self.input_parts) > 1:
            return tuple(self.get_path(row, part) for part in self.input_parts)
        return self.get_path(row)

    def get_location(self, row: int) -> str:
        """Return a row's location for a message, such as "train.csv, row 7" or its image's path."""
        if not self.locations:
            return self.get_path(row)
        prefixes, numbers = self.locations
        return str(prefixes[row]) + str(numbers[row])

    def make_error(self, row: int, cause: str, kind: str = "bad line") -> DataError:
        """Return a `DataError` that names a row's location, for the caller to raise or report."""
        return DataError(cause, kind=kind, where=self.get_location(row))

    def take(self, rows: np.ndarray) -> "Examples":
        """Return a table with only these rows, in the order given."""
        return replace(self, **self.get_row_values(rows))

    def get_row_values(self, rows: np.ndarray) -> dict[str, Any]:
        """Return these rows of every per-row attribute, as keyword arguments for `replace`."""
        values: dict[str, Any] = {
            "splits": self.splits[rows] if len(self.splits) else self.splits,
            "files": tuple(column[rows] for column in self.files),
            "columns": {name: column[rows] for name, column in self.columns.items()},
        }
        for name in ("names", "records", "corners", "groups", "ids", "origins"):
            column = getattr(self, name)
            if column is not None:
                values[name] = column[rows]
        if self.locations is not None:
            values["locations"] = self.locations[0][rows], self.locations[1][rows]
        if self.annotations is not None:
            values["annotations"] = self.annotations.take(rows)
        return values

    def with_columns(self, **columns: np.ndarray) -> "Examples":
        """Return a copy of the table with these columns added or replaced."""
        return replace(self, columns=self.columns | columns)


def build_examples_from_files(
    root: Path, layout: str, rows: Sequence[Sequence[str | Path]]
) -> Examples:
    """Build a table of examples. Each item of `rows` has one example's paths, the image first."""
    columns = zip(*rows, strict=True) if rows else [()]
    files = tuple(
        to_object_array([to_relative_path(path, root) for path in column]) for column in columns
    )
    table = Examples(root=root, layout=layout, names=files[0], files=files)
    return table.with_columns(path=to_utf8_column(table.names))


def read_first_valid(table: Examples, read: Callable[[int], Value]) -> Value:
    """Return `read(row)` for the first training row on which it raises no `DataError`.

    If every row that is tried fails, the first error is raised.
    """
    errors = []
    for row in table.find_rows("train")[:MAX_READ_ATTEMPTS]:
        result = catch_data_error(read, row)
        if not isinstance(result, DataError):
            return result
        errors.append(result.with_location(table.get_location(row)))

    if errors:
        raise errors[0]
    raise UserError(f"{table.root} has no training examples.")


def to_relative_path(path: str | Path, root: Path) -> str:
    """Return a path relative to the root, or unchanged if it is outside the root."""
    return str(path).removeprefix(f"{root}/")


def to_object_array(values: Sequence[object]) -> np.ndarray:
    """Return the values as a one-dimensional array of Python objects.

    NumPy's own string type would give every entry as much memory as the longest needs.
    """
    return np.fromiter(values, object, len(values))


def repeat_values(values: Sequence[object], counts: Sequence[int]) -> np.ndarray:
    """Return an array of objects in which each value is repeated as often as its count says."""
    return np.repeat(to_object_array(values), counts)


def to_utf8_column(names: np.ndarray) -> np.ndarray:
    """Return file names as valid UTF-8, with "?" for each byte that is not.

    A file with such bytes in its name can be opened, but a tensor cannot hold the name.
    """
    if all(map(str.isascii, names)):
        return names
    return to_object_array([name.encode(errors="replace").decode() for name in names])
