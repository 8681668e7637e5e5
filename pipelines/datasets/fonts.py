"""Glyph triplets in TFRecords: the source glyph, the target glyph and the target's skeleton."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import Kind
from pipelines.core.schema import Schema, Size
from pipelines.datasets.base import Dataset
from pipelines.datasets.load_steps import LoadStep, Resize
from pipelines.datasets.shards import TFRecordShards
from pipelines.datasets.source import Example, Source
from pipelines.formats.folders import entries, one_level_down
from pipelines.formats.tf_example import Features
from pipelines.transforms.framing import Frame

PANELS = ("source", "target", "skeleton")
SOURCE_FONT = "source.font"  # `prepare` keeps a copy here, so that `predict` can set new text


@dataclass(frozen=True, kw_only=True)
class Fonts(Dataset):
    fields: ClassVar = {
        "source": Kind.INPUT,
        "target": Kind.TARGET,
        "skeleton": Kind.MASK,
        "style": Kind.ONE_HOT,
        "character": Kind.VALUE,
        "path": Kind.TEXT,
    }
    validates_on_test = True
    grows_classes = True

    scale_size: PositiveInt = 286
    crop_size: PositiveInt = 256
    fine_tune_styles: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.scale_size < self.crop_size:
            raise UserError(
                f"dataset.scale_size ({self.scale_size}) is under "
                f"dataset.crop_size ({self.crop_size}). Raise it, or lower the crop."
            )

    def read(self, root: Path) -> dict[str, Source]:
        found = {split: _shard_paths(root, split) for split in ("train", "test")}
        if not found["train"]:
            raise UserError(
                f"{root} has no train-tfrecords-output/train-*. `pipelines prepare` makes them."
                + one_level_down(root, "train-tfrecords-output")
            )
        return {split: self._source(paths) for split, paths in found.items() if paths}

    def preprocessing(self) -> list[LoadStep]:
        return [Resize((self.scale_size, self.scale_size), "area")]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=(self.crop_size, self.crop_size), method=self.bilinear)

    def assets(self, root: Path) -> list[Path]:
        return [root / SOURCE_FONT] if (root / SOURCE_FONT).exists() else []

    def update_schema(self, schema: Schema) -> Schema:
        spare = schema.spare_classes + self.fine_tune_styles
        return replace(schema, may_mirror=False, spare_classes=spare)

    def _source(self, paths: list[Path]) -> Source:
        shards = TFRecordShards(paths, self.max_record_bytes)

        def load(number: int) -> Example:
            features = shards.features(number)
            _labels_in(features)  # a record without them is bad, whatever its image
            strip = self.decoder.decode(features.blob("image/encoded"))
            width = strip.shape[1] // len(PANELS)
            if width == 0:
                raise DataError("its image is too narrow for three panels.", kind="bad record")
            panels = np.split(strip, [width, 2 * width], axis=1)
            return {k: self.decode_and_fit(v, k) for k, v in zip(PANELS, panels, strict=True)}

        style, character, path = shards.scanned("glyphs", _labels_in, 3).T
        character[character == ""] = "0"
        # A bad record fails when it is loaded. Until then it must not pass for a new style.
        style[style == ""] = next((name for name in style if name), "unreadable")
        columns = {"style": style, "character": character.astype(np.int32), "path": path}
        return shards.source(load, columns)


def _shard_paths(root: Path, split: str) -> list[Path]:
    folder = root / f"{split}-tfrecords-output"
    found = entries(folder) if folder.is_dir() else []
    return [path for path in found if path.name.startswith(f"{split}-")]


def _labels_in(features: Features) -> tuple[str, str, str]:
    style = features.text("image/style_name") or str(features.integer("image/style_label"))
    return style, str(features.integer("image/character_label")), features.text("image/path")
