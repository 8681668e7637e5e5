"""One split of a dataset, with random access."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError
from pipelines.core.schema import Schema, Size

Example = dict[str, np.ndarray]
REPAIRED = "repaired"  # a key that an example has if its file was damaged but usable
BOX = "real_box"  # the part of a frame that is no padding: top, left, bottom, right
ORIGINAL = "original"  # one that it has if its resize is left to the frame: an images.Original


@dataclass(frozen=True, kw_only=True)
class Source:
    """Every function takes an example's number."""

    count: int
    # uint8 [height, width, channels] images, and the float32 fields of `shapes`.
    load: Callable[[int], Example]
    # The same wherever the root is; the held-out part is chosen by it.
    name: Callable[[int], str]
    # What `load` reads, so that a change is noticed.
    files: Callable[[int], Sequence[str | Path]]
    # Whatever else `load` depends on, such as points that came from a list.
    given: Callable[[int], bytes] = lambda number: b""
    # For messages; the name by default.
    where: Callable[[int], str] | None = None
    # The fields known without loading, one row an example. Classes are given as found.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Where the data states them: a label's classes in order, or the names of a vector's entries.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Each example's group, where dataset.group_column names a column rather than a pattern.
    groups: np.ndarray | None = None
    # The image file's own bytes, for `prepare` to copy.
    encoded: Callable[[int], bytes] | None = None

    def place(self, number: int) -> str:
        return (self.where or self.name)(number)

    def get(self, number: int) -> Example:
        try:
            return self.load(number)
        except DataError as fault:
            raise fault.at(self.place(number)) from fault

    def all_files(self) -> list[str | Path]:
        return list(dict.fromkeys(path for i in range(self.count) for path in self.files(i)))

    def subset(self, rows: np.ndarray) -> "Source":
        encoded = self.encoded
        return replace(
            self,
            count=len(rows),
            load=lambda i: self.load(int(rows[i])),
            name=lambda i: self.name(int(rows[i])),
            files=lambda i: self.files(int(rows[i])),
            given=lambda i: self.given(int(rows[i])),
            where=lambda i: self.place(int(rows[i])),
            groups=None if self.groups is None else self.groups[rows],
            encoded=(lambda i: encoded(int(rows[i]))) if encoded else None,
            columns={name: column[rows] for name, column in self.columns.items()},
        )


def first_readable(count: int, get: Callable[[int], Example]) -> Example:
    """The first example that loads, for what must be read from the data."""
    for number in range(min(count, 100)):
        try:
            return get(number)
        except DataError:
            continue
    return get(0)


def size_of(example: Example, schema: Schema) -> Size:
    """At the frame's scale."""
    first = schema.images[0]
    (height, width, _), scale = example[first].shape, schema.fields[first].scale
    return height // scale, width // scale


def text_column(paths: Sequence[str]) -> np.ndarray:
    """A file name that is not UTF-8 still opens, but cannot be a tensor as it is."""
    return np.array([path.encode(errors="replace").decode() for path in paths], object)
