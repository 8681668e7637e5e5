"""JPEGs of any size in TFRecords, each with a vector of tags."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import Kind
from pipelines.core.schema import Size
from pipelines.datasets.base import Dataset
from pipelines.datasets.load_steps import LoadStep, Pad
from pipelines.datasets.shards import TFRecordShards
from pipelines.datasets.source import REPAIRED, Example, Source, first_readable
from pipelines.transforms.framing import Frame

MID_GREY = 128


@dataclass(frozen=True, kw_only=True)
class AnimeTags(Dataset):
    fields: ClassVar = {"image": Kind.INPUT, "tags": Kind.VALUE}

    crop_size: PositiveInt = 96
    size: PositiveInt = 64
    num_tags: PositiveInt | None = None

    def read(self, root: Path) -> dict[str, Source]:
        shards = TFRecordShards.in_folder(root, self.max_record_bytes)
        only_tags = shards.source(lambda i: {"tags": shards.features(i).floats("label")})
        stored = len(first_readable(shards.count, only_tags.get)["tags"])
        kept = self.num_tags or stored
        if kept > stored:
            raise UserError(f"dataset.num_tags is {kept}, and the records in {root} have {stored}.")

        def load(number: int) -> Example:
            features = shards.features(number)
            tags = features.floats("label")
            if len(tags) != stored:
                cause = f"it has {len(tags)} tags, and the first record has {stored}."
                raise DataError(cause, kind="bad record")
            return self._image(features.blob("file_bytes")) | {"tags": tags[:kept]}

        return {"train": shards.source(load, shapes={"tags": (kept,)})}

    def preprocessing(self) -> list[LoadStep]:
        return [Pad(self.crop_size, MID_GREY)]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        window = (self.crop_size, self.crop_size)
        return Frame(size=(self.size, self.size), window=window, method="area")

    def _image(self, data: bytes) -> Example:
        try:
            return {"image": self.decode_and_fit(data)}
        except DataError as fault:
            image = self.decoder.recover(data) if "truncated" in fault.cause else None
            if image is None:
                raise
            return {"image": self.decode_and_fit(image), REPAIRED: np.array(True)}
