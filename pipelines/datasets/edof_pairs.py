"""Extended depth of field: lists of a blurred input and its sharp target."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core import DataError, Example, Frame, report
from pipelines.core.fields import Image, Kind, NormalizationName
from pipelines.data.examples import BOX, ORIGINAL_SIZE, Examples
from pipelines.data.families import PatchDataset
from pipelines.data.geometry import Geometry
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.lists import ListSettings, find_lists, read_lists
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, as_size
from pipelines.data.splits.stated import Splitter
from pipelines.datasets.image_pairs import INPUT_WORDS, TARGET_WORDS, whole_multiple
from pipelines.io.cells import bad_line

LIST_ENDINGS = ("_pair.lst", "_pair_tf.lst")
ROWS_JUDGED = 100
ORDER_MEND = "Say which it is: dataset.first_column=target, or input."


@dataclass(frozen=True, kw_only=True)
class EdofPairs(PatchDataset, ListSettings):
    fields: ClassVar = {"input": Kind.INPUT, "target": Kind.TARGET, "path": Kind.TEXT}

    normalization: NormalizationName = "vgg"
    image_root: Path | None = None
    size: Side = 224
    train_size: Side | None = None
    unequal_pairs: Literal["error", "centre"] = "error"
    whole_images: bool = False
    first_column: Literal["input", "target"] | None = None

    def build_reader(self) -> Reader:
        return PairListReader(self)

    def build_geometry(self) -> Geometry:
        return replace(
            super().build_geometry(), training_size=as_size(self.train_size or self.size)
        )


@dataclass(frozen=True)
class PairListReader(Reader):
    dataset: EdofPairs

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        dataset, first_column = self.dataset, self.dataset.first_column
        listing, rows = read_lists(
            index,
            find_lists(index, dataset, LIST_ENDINGS),
            dataset,
            _check_header if first_column is None else lambda header: None,
            paths=2,
            ends_with_a_name=True,
            is_lenient=splitter.is_lenient,
        )
        if first_column is None:
            _refuse_swapped_columns(listing.examples, rows.owners)
        table = splitter.split(listing).examples
        if first_column == "target":
            inputs = table.files[1]
            table = replace(table, files=table.files[::-1], names=inputs).with_columns(path=inputs)
        return replace(table, shapes={BOX: (4,)} if dataset.unequal_pairs == "centre" else {})

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        paths = [examples.path(row, part) for part in (0, 1)]
        pair = list(map(images.decoder.decode, paths))
        sizes = np.array([image.shape[:2] for image in pair])
        frame, is_equal = Frame(size=as_size(self.dataset.size)), pair[0].shape == pair[1].shape
        example = {ORIGINAL_SIZE: sizes[0]}
        if self.dataset.unequal_pairs == "centre":
            # Scoring is limited to where both images have real pixels, once each is centred.
            boxes = frame.view(sizes).real_boxes()
            example[BOX] = np.concatenate([boxes[:, :2].max(axis=0), boxes[:, 2:].min(axis=0)])
            if not is_equal:
                pair = list(Image("input", images.input_spec).batched(pair, frame.view(sizes)))
            elif self.dataset.whole_images:
                example[BOX] = np.array([0, 0, *sizes[0]])
        elif not is_equal:
            raise _unequal_pair(paths, sizes)
        return example | {"input": images.fit(pair[0]), "target": images.fit(pair[1], "target")}


def _unequal_pair(paths: list[str], sizes: np.ndarray) -> DataError:
    both = " and ".join(f"{path} is {w}x{h}" for path, (h, w) in zip(paths, sizes, strict=True))
    remedy = "To centre each on its own, set dataset.unequal_pairs=centre."
    if scale := whole_multiple(*sizes):
        remedy = f"For upscaling, use dataset=image_pairs dataset.scale={scale}."
    return DataError(f"{both}. {remedy}", kind="unequal pair")


def _refuse_swapped_columns(table: Examples, list_numbers: np.ndarray) -> None:
    for number in np.unique(list_numbers):
        rows = np.flatnonzero(list_numbers == number)[:ROWS_JUDGED]
        swapped = sum(_are_swapped(table.files[0][row], table.files[1][row]) for row in rows)
        if 2 * swapped > len(rows):
            report(table.fault(rows[0], f"by their names, the target comes first. {ORDER_MEND}"))


def _check_header(header: list[str]) -> None:
    if _are_swapped(*header[:2]) or "truth" in header[0].lower():
        raise bad_line(f"the header has {header[0]} first. {ORDER_MEND}")


def _are_swapped(first: str, second: str) -> bool:
    def leaning(name: str) -> int:
        return len(TARGET_WORDS.findall(name)) - len(INPUT_WORDS.findall(name))

    return leaning(first) > leaning(second)
