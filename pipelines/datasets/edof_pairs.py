"""The edof_pairs dataset (extended depth of field): lists of blurred inputs and sharp targets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core import DataError, Example, Frame, report
from pipelines.core.fields import ImageField, Kind, NormalizationName
from pipelines.data.examples import ORIGINAL_SIZE, REAL_BOX, Examples
from pipelines.data.families import PatchDataset
from pipelines.data.geometry import Geometry
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.lists import ListSettings, find_lists, read_lists
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, to_size
from pipelines.data.splits.predefined import Splitter
from pipelines.datasets.image_pairs import INPUT_WORDS, TARGET_WORDS, find_integer_scale
from pipelines.io.cells import make_bad_line_error

LIST_SUFFIXES = ("_pair.lst", "_pair_tf.lst")
NUM_ROWS_CHECKED_FOR_ORDER = 100  # In each list.
COLUMN_ORDER_REMEDY = "Say what the first column holds: dataset.first_column=target, or input."


@dataclass(frozen=True, kw_only=True)
class EdofPairs(PatchDataset, ListSettings):
    """Pairs for deblurring, from list files in which each line names an input and its target."""

    fields: ClassVar = {"input": Kind.INPUT, "target": Kind.TARGET, "path": Kind.TEXT}

    normalization: NormalizationName = "vgg"
    image_root: Path | None = None
    size: Side = 224
    train_size: Side | None = None
    unequal_pairs: Literal["error", "centre"] = "error"
    whole_images: bool = False
    first_column: Literal["input", "target"] | None = None

    def build_reader(self) -> Reader:
        """Return the reader of the lists of image pairs."""
        return PairListReader(self)

    def build_geometry(self) -> Geometry:
        """Return the geometry, with `train_size` as the size of training patches."""
        training_size = to_size(self.train_size or self.size)
        return replace(super().build_geometry(), training_size=training_size)


@dataclass(frozen=True)
class PairListReader(Reader):
    """Reads list files that have two image paths on each line."""

    dataset: EdofPairs

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """List the pairs. Unless dataset.first_column is set, check that the inputs come first."""
        dataset = self.dataset
        checks_order = dataset.first_column is None
        listing, rows = read_lists(
            index,
            find_lists(index, dataset, LIST_SUFFIXES),
            dataset,
            _check_header_order if checks_order else lambda header: None,
            num_paths=2,
            ends_with_a_name=True,
            is_lenient=splitter.is_lenient,
        )
        if checks_order:
            _check_column_order(listing.examples, rows.table_indices)

        examples = splitter.split(listing).examples
        if dataset.first_column == "target":
            input_paths = examples.files[1]
            examples = replace(examples, files=examples.files[::-1], names=input_paths)
            examples = examples.with_columns(path=input_paths)
        return replace(
            examples, shapes={REAL_BOX: (4,)} if dataset.unequal_pairs == "centre" else {}
        )

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one pair. Unequal sizes raise DataError, unless dataset.unequal_pairs=centre."""
        paths = [examples.get_path(row, 0), examples.get_path(row, 1)]
        pair = [images.decoder.decode(path) for path in paths]
        sizes = np.array([image.shape[:2] for image in pair])
        has_equal_sizes = pair[0].shape == pair[1].shape
        example = {ORIGINAL_SIZE: sizes[0]}

        if self.dataset.unequal_pairs == "centre":
            view = Frame(size=to_size(self.dataset.size)).make_view(sizes)
            if has_equal_sizes and self.dataset.whole_images:
                example[REAL_BOX] = np.array([0, 0, *sizes[0]])
            else:
                # Scoring is limited to where neither image is padding, once each is centred.
                example[REAL_BOX] = _intersect_boxes(view.compute_content_boxes())
            if not has_equal_sizes:
                pair = list(ImageField("input", images.input_spec).collate(pair, view))
        elif not has_equal_sizes:
            raise _make_unequal_pair_error(paths, sizes)

        input_image, target_image = pair
        example["input"] = images.fit(input_image)
        example["target"] = images.fit(target_image, "target")
        return example


def _intersect_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return the box that all `boxes` cover. They are [count, 4], as top, left, bottom, right."""
    top_left = boxes[:, :2].max(axis=0)
    bottom_right = boxes[:, 2:].min(axis=0)
    return np.concatenate([top_left, bottom_right])


def _make_unequal_pair_error(paths: list[str], sizes: np.ndarray) -> DataError:
    """Return the error for an input and a target of different sizes. `sizes` is [2, 2]."""
    description = " and ".join(
        f"{path} is {width}x{height}" for path, (height, width) in zip(paths, sizes, strict=True)
    )
    scale = find_integer_scale(*sizes)
    if scale:
        remedy = f"For upscaling, use dataset=image_pairs dataset.scale={scale}."
    else:
        remedy = "To crop or pad each around its centre, set dataset.unequal_pairs=centre."
    return DataError(f"{description}. {remedy}", kind="unequal pair")


def _check_column_order(examples: Examples, list_indices: np.ndarray) -> None:
    """Report an error for each list in which most file names suggest that the target comes first.

    `list_indices` has, for each row, the index of the list file that it came from.
    """
    first_paths, second_paths = examples.files[0], examples.files[1]
    for list_index in np.unique(list_indices):
        rows = np.flatnonzero(list_indices == list_index)[:NUM_ROWS_CHECKED_FOR_ORDER]
        num_swapped = sum(_is_target_first(first_paths[row], second_paths[row]) for row in rows)
        if 2 * num_swapped > len(rows):
            cause = f"the file names suggest that the target comes first. {COLUMN_ORDER_REMEDY}"
            report(examples.make_error(rows[0], cause))


def _check_header_order(header: list[str]) -> None:
    """Raise DataError if a list's header suggests that the target is in the first column."""
    if _is_target_first(*header[:2]) or "truth" in header[0].lower():
        raise make_bad_line_error(
            f"the header has {header[0]} first, which suggests a target. {COLUMN_ORDER_REMEDY}"
        )


def _is_target_first(first_name: str, second_name: str) -> bool:
    """Return whether the first of two names looks more like a target's than the second does."""
    return _score_as_target(first_name) > _score_as_target(second_name)


def _score_as_target(name: str) -> int:
    """Return the number of target words, such as "sharp", in a name, minus that of input words."""
    return len(TARGET_WORDS.findall(name)) - len(INPUT_WORDS.findall(name))
