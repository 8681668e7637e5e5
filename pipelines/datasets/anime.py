"""Images in TFRecords: faces of one size, or JPEGs of any size with a vector of tags each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pipelines.core import DataError, Example, Frame, Kind, Size, UserError
from pipelines.datasets.base import Dataset, Side, as_size
from pipelines.datasets.examples import REPAIRED, Examples, first_readable
from pipelines.datasets.layouts.shards import features_of, tfrecords_in
from pipelines.datasets.load_steps import LoadStep, Pad, Resize

MID_GREY = 128


@dataclass(frozen=True, kw_only=True)
class AnimeFaces(Dataset):
    fields: ClassVar = {"image": Kind.INPUT}
    anchor = "centre"

    size: Side = 64

    def list_examples(self, root: Path) -> Examples:
        return tfrecords_in(root, self.max_record_bytes)

    def encoded_image(self, examples: Examples, row: int) -> bytes:
        return features_of(examples, row).blob("file_bytes")

    def load_example(self, examples: Examples, row: int) -> Example:
        image = replace(self.decoder, channels=3).decode(self.encoded_image(examples, row))
        if self.channels == 1 and not self.raster:
            image = np.rint(image.mean(axis=-1, keepdims=True)).astype(np.uint8)
        return {"image": self.decode_and_fit(image)}

    def preprocessing(self) -> list[LoadStep]:
        return [Resize(as_size(self.size), "area")]


@dataclass(frozen=True, kw_only=True)
class AnimeTags(Dataset):
    fields: ClassVar = {"image": Kind.INPUT, "tags": Kind.VALUE}

    crop_size: PositiveInt = 96
    size: Side = 64
    num_tags: PositiveInt | None = None

    def list_examples(self, root: Path) -> Examples:
        table = tfrecords_in(root, self.max_record_bytes)
        stored = first_readable(table, lambda row: len(features_of(table, row).floats("label")))
        if (kept := self.num_tags or stored) > stored:
            raise UserError(f"dataset.num_tags is {kept}, and the records in {root} have {stored}.")
        return replace(table, shapes={"tags": (kept,)}, context=stored)

    def encoded_image(self, examples: Examples, row: int) -> bytes:
        return features_of(examples, row).blob("file_bytes")

    def load_example(self, examples: Examples, row: int) -> Example:
        features = features_of(examples, row)
        if len(tags := features.floats("label")) != examples.context:
            cause = f"it has {len(tags)} tags, and the first record has {examples.context}."
            raise DataError(cause, kind="bad record")
        return self._image(features.blob("file_bytes")) | {"tags": tags[: self.num_tags]}

    def preprocessing(self) -> list[LoadStep]:
        return [Pad(self.crop_size, MID_GREY)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        size = as_size(self.size)
        height, width = (max(1, self.crop_size * side // max(size)) for side in size)
        return Frame(size=size, window=(height, width), method="area")

    def _image(self, data: bytes) -> Example:
        try:
            return {"image": self.decode_and_fit(data)}
        except DataError as fault:
            image = self.decoder.recover(data) if "truncated" in fault.cause else None
            if image is None:
                raise
            return {"image": self.decode_and_fit(image), REPAIRED: np.array(True)}
