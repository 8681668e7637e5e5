"""`Source`, which a user's `read` returns for a split, and its conversion to and from a table."""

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
from pipelines.data.examples import (
    ORIGINAL_SIZE,
    Examples,
    repeat_values,
    to_object_array,
    to_relative_path,
)
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Listing, Splitter
from pipelines.io.folders import IMAGE_EXTENSIONS

if TYPE_CHECKING:
    from pipelines.data.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class Source:
    """One split of a user's dataset: the number of examples, and how to load and name each one.

    Every function takes an example's index, from 0 to `count - 1`.
    """

    count: int
    # Returns uint8 [height, width, channels] images, and the float32 fields listed in `shapes`.
    load: Callable[[int], Example]
    # The name must not change when the root moves, because it decides what is held out.
    name: Callable[[int], str]
    # The files that `load` reads, so that a change to them is noticed.
    files: Callable[[int], Sequence[str | Path]]
    # Anything else that `load` depends on, such as points that came from a list.
    given: Callable[[int], bytes] = lambda number: b""
    # The example's location for messages. The default is its name.
    where: Callable[[int], str] | None = None
    # The fields known without loading, with a row for each example. Labels are as in the data.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    # The shapes of the loaded fields that are points or vectors.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # By field, if the data defines them: the class names in order, or a vector's entry names.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Each example's group, if dataset.group_column names a column and not a pattern.
    groups: np.ndarray | None = None


class FittedImage(np.ndarray):
    """An image array that carries its size before the load steps out of a user's `load`."""

    original_size: Size | None

    @classmethod
    def from_pixels(cls, pixels: np.ndarray, original_size: Sequence[int]) -> "FittedImage":
        """Return a view of the pixels that carries this original height and width."""
        image = pixels.view(cls)
        image.original_size = original_size[0], original_size[1]
        return image

    def __array_finalize__(self, parent: Any) -> None:
        """Give a view or a copy the `original_size` of the array that it came from."""
        self.original_size = getattr(parent, "original_size", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Make NumPy's reductions return plain numbers. Array results stay `FittedImage`s."""
        # Without this, a sum or a maximum would be a zero-dimensional array and not a number.
        return array[()] if return_scalar else super().__array_wrap__(array, context)


class SourceKeys(AnnotationColumn):
    """A column of the bytes from `Source.given`, which are only compared to notice changes."""


@dataclass(frozen=True)
class SourceReader(Reader):
    """A reader that lists and loads examples through a user's own `read` method."""

    reads_inside_zips = False

    dataset: "Dataset"

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Call the user's `read`, and return its sources as one table of examples."""
        all_sources = self.dataset.read(index.root)
        if "train" not in all_sources:
            splits = ", ".join(all_sources)
            raise UserError(f"A dataset's `read` must give train, and it gave {splits}.")

        sources = {
            split: all_sources[split]
            for split in SPLITS
            if split in all_sources and all_sources[split].count
        }
        if "train" not in sources:
            raise UserError(f"{index.root} has no training examples.")

        examples = _to_examples(sources, index.root, f"{type(self.dataset).__name__}.read does")
        row_splits = repeat_values(list(sources), [source.count for source in sources.values()])
        return splitter.split(Listing(examples, annotated_splits=row_splits)).examples

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one row through its `Source`, and add the image's original size."""
        assert examples.records is not None
        source = examples.sources[examples.splits[row]]
        example = source.load(int(examples.records[row]))

        image = example.get(images.input_field)
        if isinstance(image, FittedImage) and image.original_size:
            return example | {ORIGINAL_SIZE: np.array(image.original_size)}
        return example


def to_sources(examples: Examples, reader: Reader, images: ImageLoader) -> dict[str, Source]:
    """Convert a built-in dataset's table to a `Source` for each split, for `super().read`."""
    return {
        split: to_source(examples.take(examples.find_rows(split)), reader, images)
        for split in SPLITS
        if split in examples.splits
    }


def to_source(examples: Examples, reader: Reader, images: ImageLoader) -> Source:
    """Convert a table to one `Source`, which loads each row through the reader."""

    def load(row: int) -> Example:
        """Load one row, and attach the original size to its input image."""
        example = reader.load(examples, row, images)
        original_size = example.pop(ORIGINAL_SIZE).tolist()
        image = example[images.input_field]
        if isinstance(image, np.ndarray):  # A scene's tile is not an array until it is read.
            example[images.input_field] = FittedImage.from_pixels(image, original_size)
        return example

    def list_files(row: int) -> list[str]:
        """Return the paths of the files that one row is loaded from."""
        return [examples.get_path(row, part) for part in range(len(examples.files))]

    def get_annotation_key(row: int) -> bytes:
        """Return bytes that change when a row's annotation does, or none if it has none."""
        if examples.annotations is None or examples.containers:
            return b""
        return examples.annotations.compute_source_fingerprint(row)

    return Source(
        count=len(examples),
        load=load,
        name=examples.names.__getitem__,
        files=list_files,
        given=get_annotation_key,
        where=examples.get_location,
        columns=examples.columns,
        shapes=examples.shapes,
        classes=examples.classes,
        groups=examples.groups,
    )


def _to_examples(sources: dict[str, Source], root: Path, layout: str) -> Examples:
    """Join the sources of all splits into one table. Each must have the columns of train."""
    train = sources["train"]
    for split, source in sources.items():
        missing_columns = train.columns.keys() - source.columns.keys()
        if missing_columns:
            raise UserError(f"The {split} Source lacks train's column {missing_columns.pop()}.")

    rows = [(source, index) for source in sources.values() for index in range(source.count)]
    names = to_object_array([source.name(index) for source, index in rows])

    files_by_row = [
        [to_relative_path(os.path.abspath(file), root) for file in source.files(index)]
        for source, index in rows
    ]
    common_files = _find_common_files(names, files_by_row)
    exclusive_files = [
        [file for file in files if file not in common_files] for files in files_by_row
    ]
    file_columns = tuple(
        to_object_array(column) for column in zip_longest(*exclusive_files, fillvalue="")
    )

    locations = to_object_array([(source.where or source.name)(index) for source, index in rows])
    return Examples(
        root=root,
        layout=layout,
        names=names,
        files=file_columns,
        common_files=tuple(sorted(common_files)),
        records=np.array([index for _, index in rows], int),
        sources=sources,
        annotations=SourceKeys(to_object_array([source.given(index) for source, index in rows])),
        columns={
            name: np.concatenate([source.columns[name] for source in sources.values()])
            for name in train.columns
        },
        shapes=train.shapes,
        classes=train.classes,
        groups=_concatenate_groups(sources),
        locations=(locations, repeat_values([""], [len(rows)])),
    )


def _concatenate_groups(sources: dict[str, Source]) -> np.ndarray | None:
    """Return each example's group, with "" for a split that has none, or None if train has none."""
    if sources["train"].groups is None:
        return None
    groups = [
        np.full(source.count, "") if source.groups is None else source.groups
        for source in sources.values()
    ]
    return np.concatenate(groups, dtype=object)


def _find_common_files(names: np.ndarray, files_by_row: list[list[str]]) -> set[str]:
    """Return the files that hold many examples, such as tables and archives.

    Examples that share such a file are not related, unlike examples that share an image.
    """
    uses = {(name, file) for name, files in zip(names, files_by_row, strict=True) for file in files}
    use_counts = Counter(file for _, file in uses)
    example_count = len(set(names))
    return {
        file
        for file, count in use_counts.items()
        if count > 1 and (count == example_count or not file.lower().endswith(IMAGE_EXTENSIONS))
    }
