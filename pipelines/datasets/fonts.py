"""Glyph triplets in TFRecords: the source glyph, the target glyph and the target's skeleton."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, cast

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pipelines.core import DataError, Example, Frame, Kind, Schema, Size, UserError
from pipelines.datasets.base import Dataset, as_size, with_margin
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts import shards
from pipelines.datasets.load_steps import LoadStep, Resize
from pipelines.io.folders import entries
from pipelines.io.tf_example import Features
from pipelines.io.tfrecords import RecordFile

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

    channels: Literal[1, 3] = 1
    scale_size: PositiveInt = 286
    crop_size: PositiveInt = 256
    fine_tune_styles: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.scale_size < self.crop_size:
            raise UserError("dataset.scale_size is under dataset.crop_size. Raise it.")

    def list_examples(self, root: Path) -> Examples:
        found = {split: _shard_paths(root, split) for split in ("train", "test")}
        if not found["train"]:
            raise shards.none_in(root, "train-tfrecords-output/train-*", "train-tfrecords-output")
        table = shards.of_shards(root, found, lambda path: RecordFile(path, self.max_record_bytes))
        files = (cast(RecordFile, file) for file in table.containers.values())
        scans = [shards.scanned(file, "glyphs", _labels_in, 3) for file in files]
        style, character, path = np.hstack(scans)
        character = np.where(character == "", "0", character).astype(np.int32)
        style = shards.without_gaps(style, "unreadable")
        return table.with_columns(style=style, character=character, path=path)

    def encoded_image(self, examples: Examples, row: int) -> bytes:
        features = shards.features_of(examples, row)
        _labels_in(features)  # a record without them is bad, whatever its image
        return features.blob("image/encoded")

    def load_example(self, examples: Examples, row: int) -> Example:
        strip = self.decoder.decode(self.encoded_image(examples, row))
        if (width := strip.shape[1] // len(PANELS)) == 0:
            raise DataError("its image is too narrow for three panels.", kind="bad record")
        panels = np.split(strip, [width, 2 * width], axis=1)
        return {k: self.decode_and_fit(v, k) for k, v in zip(PANELS, panels, strict=True)}

    def preprocessing(self) -> list[LoadStep]:
        loaded, cropped = as_size(self.scale_size), as_size(self.crop_size)
        return [Resize(with_margin(self.asked_size or cropped, loaded, cropped), "area")]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=self.asked_size or as_size(self.crop_size), method=self.resizing)

    def assets(self, root: Path) -> list[Path]:
        return [root / SOURCE_FONT] if (root / SOURCE_FONT).exists() else []

    def update_schema(self, schema: Schema) -> Schema:
        spare = schema.spare_classes + self.fine_tune_styles
        return replace(schema, may_mirror=False, spare_classes=spare)


def _shard_paths(root: Path, split: str) -> list[Path]:
    folder = root / f"{split}-tfrecords-output"
    found = entries(folder) if folder.is_dir() else []
    return [path for path in found if path.name.startswith(f"{split}-")]


def _labels_in(features: Features) -> tuple[str, str, str]:
    style = features.text("image/style_name") or str(features.integer("image/style_label"))
    return style, str(features.integer("image/character_label")), features.text("image/path")
