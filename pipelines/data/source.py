"""A user's `read` gives a `Source` for each split. This module converts to and from a table."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipelines.core import Example, Size, UserError
from pipelines.core.names import SPLITS
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.examples import ORIGINAL_SIZE, Examples, relative, repeated, texts
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.reader import Reader
from pipelines.data.splits.stated import Listing, Splitter
from pipelines.io.folders import EXTENSIONS

if TYPE_CHECKING:
    from pipelines.data.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class Source:
    """One split of a dataset. Every function takes an example's number."""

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


class FittedImage(np.ndarray):
    """An array that knows its size before the load steps, since a user's `load` gives no size."""

    original_size: Size | None

    @classmethod
    def of(cls, pixels: np.ndarray, original_size: Sequence[int]) -> "FittedImage":
        image = pixels.view(cls)
        image.original_size = original_size[0], original_size[1]
        return image

    def __array_finalize__(self, parent: Any) -> None:
        self.original_size = getattr(parent, "original_size", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # Without this, a sum or a maximum would be an array with no axes, and not a number.
        return array[()] if return_scalar else super().__array_wrap__(array, context)


class SourceKeys(AnnotationColumn):
    """Each value is the bytes that a `Source` gave as `given`. Its `load` knows their meaning."""


@dataclass(frozen=True)
class SourceReader(Reader):
    """Reads through a user's own `read` method."""

    reads_inside_zips = False

    dataset: "Dataset"

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        returned = self.dataset.read(index.root)
        if "train" not in returned:
            splits = ", ".join(returned)
            raise UserError(f"A dataset's `read` must give train, and it gave {splits}.")
        sources = {split: returned[split] for split in SPLITS if split in returned}
        sources = {split: source for split, source in sources.items() if source.count}
        if "train" not in sources:
            raise UserError(f"{index.root} has no training examples.")
        examples = _to_examples(sources, index.root, f"{type(self.dataset).__name__}.read does")
        stated = repeated(list(sources), [source.count for source in sources.values()])
        return splitter.split(Listing(examples, stated=stated)).examples

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        assert examples.records is not None
        example = examples.sources[examples.splits[row]].load(int(examples.records[row]))
        image = example.get(images.input_field)
        if isinstance(image, FittedImage) and image.original_size:
            return example | {ORIGINAL_SIZE: np.array(image.original_size)}
        return example


def to_sources(examples: Examples, reader: Reader, images: ImageLoader) -> dict[str, Source]:
    """Convert a built-in dataset's table, for a subclass whose `read` starts from its parent's."""
    splits = [split for split in SPLITS if split in examples.splits]
    return {
        split: to_source(examples.take(examples.rows_of(split)), reader, images) for split in splits
    }


def to_source(examples: Examples, reader: Reader, images: ImageLoader) -> Source:
    def load(row: int) -> Example:
        example = reader.load(examples, row, images)
        size, image = example.pop(ORIGINAL_SIZE).tolist(), example[images.input_field]
        if isinstance(image, np.ndarray):  # A scene's tile is read later.
            example[images.input_field] = FittedImage.of(image, size)
        return example

    def key(row: int) -> bytes:
        if examples.annotations is None or examples.containers:
            return b""
        return examples.annotations.source_key(row)

    return Source(
        count=len(examples),
        load=load,
        name=examples.names.__getitem__,
        files=lambda row: [examples.path(row, part) for part in range(len(examples.files))],
        given=key,
        where=examples.where,
        columns=examples.columns,
        shapes=examples.shapes,
        classes=examples.classes,
        groups=examples.groups,
    )


def _to_examples(sources: dict[str, Source], root: Path, layout: str) -> Examples:
    train = sources["train"]
    for split, source in sources.items():
        if missing := train.columns.keys() - source.columns.keys():
            raise UserError(f"The {split} Source lacks train's column {missing.pop()}.")
    rows = [(source, number) for source in sources.values() for number in range(source.count)]
    names = texts([source.name(number) for source, number in rows])
    files = [
        [relative(os.path.abspath(file), root) for file in source.files(number)]
        for source, number in rows
    ]
    common_files = _find_common_files(names, files)
    own_files = ([file for file in row if file not in common_files] for row in files)
    places = texts([(source.where or source.name)(number) for source, number in rows])
    groups = [
        np.full(source.count, "") if source.groups is None else source.groups
        for source in sources.values()
    ]
    return Examples(
        root=root,
        layout=layout,
        names=names,
        files=tuple(map(texts, zip_longest(*own_files, fillvalue=""))),
        common_files=tuple(sorted(common_files)),
        records=np.array([number for _, number in rows], int),
        sources=sources,
        annotations=SourceKeys(texts([source.given(number) for source, number in rows])),
        columns={
            name: np.concatenate([source.columns[name] for source in sources.values()])
            for name in train.columns
        },
        shapes=train.shapes,
        classes=train.classes,
        groups=None if train.groups is None else np.concatenate(groups, dtype=object),
        places=(places, repeated([""], [len(rows)])),
    )


def _find_common_files(names: np.ndarray, files: list[list[str]]) -> set[str]:
    """Return the tables and archives that hold many examples, which sharing does not relate."""
    pairs = {(name, file) for name, row in zip(names, files, strict=True) for file in row}
    readers, example_count = Counter(file for _, file in pairs), len(set(names))
    return {
        file
        for file, count in readers.items()
        if count > 1 and (count == example_count or not file.lower().endswith(EXTENSIONS))
    }
