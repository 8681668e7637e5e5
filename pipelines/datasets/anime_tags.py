"""JPEGs of any size in TFRecords, with a vector of tags each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pipelines.core import DataError, Example, Frame, Kind, Size, UserError
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.dataset import Dataset
from pipelines.data.examples import REPAIRED, Examples, first_readable
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.shards import features_of, list_tfrecords
from pipelines.data.load_steps import LoadStep, Pad
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, as_size
from pipelines.data.splits.stated import Splitter

MID_GREY = 128


@dataclass(frozen=True, kw_only=True)
class AnimeTags(Dataset):
    fields: ClassVar = {"image": Kind.INPUT, "tags": Kind.VALUE}

    crop_size: PositiveInt = 96
    size: Side = 64
    num_tags: PositiveInt | None = None

    def build_reader(self) -> Reader:
        return TagsReader(self)

    def preprocessing(self) -> list[LoadStep]:
        return [Pad(self.crop_size, MID_GREY)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        size = as_size(self.size)
        height, width = (max(1, self.crop_size * side // max(size)) for side in size)
        return Frame(size=size, window=(height, width), method="area")


class TagCounts(AnnotationColumn):
    """Each value is the count of tags that a record must have. The tags are in the record."""

    def fingerprint(self, row: int) -> bytes:
        return b""  # The record itself is hashed.


@dataclass(frozen=True)
class TagsReader(Reader):
    dataset: AnimeTags

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        table = splitter.split(list_tfrecords(index, self.dataset.max_record_bytes)).examples
        stored = first_readable(table, lambda row: len(features_of(table, row).floats("label")))
        kept = self.dataset.num_tags or stored
        if kept > stored:
            raise UserError(
                f"dataset.num_tags is {kept}, and the records in {index.root} have {stored}."
            )
        counts = TagCounts(np.full(len(table), stored, np.int32))
        return replace(table, shapes={"tags": (kept,)}, annotations=counts)

    def encoded_image(self, examples: Examples, row: int) -> bytes:
        return features_of(examples, row).blob("file_bytes")

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        assert examples.annotations is not None
        features = features_of(examples, row)
        tags, expected = features.floats("label"), examples.annotations.values[row]
        if len(tags) != expected:
            cause = f"it has {len(tags)} tags, and the first record has {expected}."
            raise DataError(cause, kind="bad record")
        example = _load_or_repair(features.blob("file_bytes"), images)
        return example | {"tags": tags[: self.dataset.num_tags]}


def _load_or_repair(jpeg: bytes, images: ImageLoader) -> Example:
    """Load an image, or what is left of a truncated one."""
    try:
        return images.load(jpeg)
    except DataError as error:
        pixels = images.decoder.recover(jpeg) if "truncated" in error.cause else None
        if pixels is None:
            raise
        return images.load(pixels) | {REPAIRED: np.array(True)}
