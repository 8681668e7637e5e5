"""Faces of one size, as PNGs in TFRecords."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pipelines.core.fields import Kind
from pipelines.core.schema import Size
from pipelines.datasets.base import Dataset
from pipelines.datasets.load_steps import LoadStep, Resize
from pipelines.datasets.shards import TFRecordShards
from pipelines.datasets.source import Example, Source
from pipelines.transforms.framing import Frame


@dataclass(frozen=True, kw_only=True)
class AnimeFaces(Dataset):
    fields: ClassVar = {"image": Kind.INPUT}

    size: PositiveInt = 64

    def read(self, root: Path) -> dict[str, Source]:
        shards = TFRecordShards.in_folder(root, self.max_record_bytes)
        decoder = replace(self.decoder, channels=3)

        def load(number: int) -> Example:
            image = decoder.decode(shards.features(number).blob("file_bytes"))
            if self.channels == 1:
                image = np.rint(image.mean(axis=-1, keepdims=True)).astype(np.uint8)
            return {"image": self.decode_and_fit(image)}

        return {"train": shards.source(load)}

    def preprocessing(self) -> list[LoadStep]:
        return [Resize((self.size, self.size), "area")]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=(self.size, self.size), method=self.bilinear)
