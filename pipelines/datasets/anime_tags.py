"""The anime_tags dataset: JPEG images of any size in TFRecords, each with a vector of tags."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pipelines.core import DataError, Example, Frame, Kind, Size, UserError
from pipelines.data.annotations.base import AnnotationColumn
from pipelines.data.dataset import Dataset
from pipelines.data.examples import REPAIRED, Examples, read_first_valid
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.shards import list_tfrecords, read_features
from pipelines.data.load_steps import LoadStep, Pad
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, to_size
from pipelines.data.splits.predefined import Splitter

MID_GREY = 128


@dataclass(frozen=True, kw_only=True)
class AnimeTags(Dataset):
    """Tagged images from *.tfrecords files, cropped to `crop_size` and then resized to `size`."""

    fields: ClassVar = {"image": Kind.INPUT, "tags": Kind.VALUE}

    crop_size: PositiveInt = 96
    size: Side = 64
    num_tags: PositiveInt | None = None

    def build_reader(self) -> Reader:
        """Return the reader of the tagged faces' TFRecords."""
        return TagsReader(self)

    def preprocessing(self) -> list[LoadStep]:
        """Return a step that pads small images to the crop size with mid-grey."""
        return [Pad(self.crop_size, MID_GREY)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        """Return a frame whose crop has the aspect ratio of `size` and fits in `crop_size`."""
        size = to_size(self.size)
        crop_height, crop_width = (max(1, self.crop_size * length // max(size)) for length in size)
        return Frame(size=size, window=(crop_height, crop_width), method="area")


class TagCounts(AnnotationColumn):
    """A column with the number of tags that each record must have. The tags stay in the record."""

    def compute_fingerprint(self, row: int) -> bytes:
        """Return no bytes, because the tags are part of the record itself."""
        return b""  # The record itself is hashed, and that covers its tags.


@dataclass(frozen=True)
class TagsReader(Reader):
    """Reads TFRecords that hold a JPEG in the feature `file_bytes`, and float tags in `label`."""

    dataset: AnimeTags

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """List the records. The first readable one decides how many tags all must have."""
        examples = splitter.split(list_tfrecords(index, self.dataset.max_record_bytes)).examples

        def count_tags(row: int) -> int:
            """Return the length of the tag vector in one record."""
            return len(read_features(examples, row).get_floats("label"))

        num_stored_tags = read_first_valid(examples, count_tags)
        num_tags = self.dataset.num_tags or num_stored_tags
        if num_tags > num_stored_tags:
            raise UserError(
                f"dataset.num_tags is {num_tags}, but the records in {index.root} have only "
                f"{num_stored_tags} tags. Lower it, or set it to null to use all tags."
            )

        tag_counts = TagCounts(np.full(len(examples), num_stored_tags, np.int32))
        return replace(examples, shapes={"tags": (num_tags,)}, annotations=tag_counts)

    def get_encoded_image(self, examples: Examples, row: int) -> bytes:
        """Return the JPEG bytes in one example's TFRecord."""
        return read_features(examples, row).get_bytes("file_bytes")

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one image with its tags. Raise DataError if it has the wrong number of tags."""
        assert examples.annotations is not None
        features = read_features(examples, row)
        tags = features.get_floats("label")
        expected_count = examples.annotations.values[row]
        if len(tags) != expected_count:
            cause = f"it has {len(tags)} tags, but the first record has {expected_count}."
            raise DataError(cause, kind="bad record")

        example = _load_or_repair(features.get_bytes("file_bytes"), images)
        return example | {"tags": tags[: self.dataset.num_tags]}


def _load_or_repair(jpeg: bytes, images: ImageLoader) -> Example:
    """Load a JPEG. If it is truncated, load its readable part and mark the example as repaired."""
    try:
        return images.load(jpeg)
    except DataError as error:
        if "truncated" not in error.cause:
            raise
        pixels = images.decoder.decode_truncated_jpeg(jpeg)
        if pixels is None:
            raise
        return images.load(pixels) | {REPAIRED: np.array(True)}
