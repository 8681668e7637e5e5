"""Faces of one size, as PNGs in TFRecords."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from pipelines.datasets.base import Dataset
from pipelines.datasets.shards import TFRecordShards
from pipelines.datasets.source import Example, Source
from pipelines.schema import Kind, Size
from pipelines.transforms.framing import Frame
from pipelines.transforms.resizing import resize


@dataclass(frozen=True, kw_only=True)
class AnimeFaces(Dataset):
    fields: ClassVar = {"image": Kind.INPUT}

    size: PositiveInt = 64

    def read(self, root: Path) -> dict[str, Source]:
        shards = TFRecordShards.in_folder(root, self.max_record_bytes)
        decoder = replace(self.decoder, channels=3)
        size = (self.size, self.size)

        def load(number: int) -> Example:
            image = decoder.decode(shards.features(number).blob("file_bytes"))
            if self.channels == 1:
                image = np.rint(image.mean(axis=-1, keepdims=True)).astype(np.uint8)
            if image.shape[:2] != size:
                image = resize(image, size, "area")
            return {"image": image}

        return {"train": shards.source(load)}

    def load_steps(self) -> str:
        return f"decode, area resize to {self.size}"

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=(self.size, self.size), method=self.bilinear)
