"""Glyph triplets in TFRecords: the source glyph, the target glyph and the target's skeleton."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, cast

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pipelines.core import DataError, Example, Frame, Kind, Schema, Size, UserError
from pipelines.data.dataset import Dataset
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.geometry import load_size_for
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts import shards
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import as_size
from pipelines.data.splits.stated import Splitter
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
    asset_files = (SOURCE_FONT,)

    channels: Literal[1, 3] = 1
    scale_size: PositiveInt = 286
    crop_size: PositiveInt = 256
    fine_tune_styles: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.scale_size < self.crop_size:
            raise UserError("dataset.scale_size is under dataset.crop_size. Raise it.")

    def build_reader(self) -> Reader:
        return FontsReader(self)

    def preprocessing(self) -> list[LoadStep]:
        loaded, cropped = as_size(self.scale_size), as_size(self.crop_size)
        return [Resize(load_size_for(self.requested_size or cropped, loaded, cropped), "area")]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=self.requested_size or as_size(self.crop_size), method=self.resize_method)

    def update_schema(self, schema: Schema) -> Schema:
        spare = schema.spare_classes + self.fine_tune_styles
        return replace(schema, may_mirror=False, spare_classes=spare)


class FontsReader(Reader):
    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        paths: shards.ShardsBySplit = {s: _shard_paths(index, s) for s in ("train", "test")}
        if not paths["train"]:
            wanted = "train-tfrecords-output"
            raise shards.none_in(index.root, f"{wanted}/train-*", wanted)
        limit = self.dataset.max_record_bytes
        listing = shards.list_shards(index, paths, lambda path: RecordFile(path, limit))
        table, rows = splitter.split(listing)
        files = (cast(RecordFile, file) for file in table.containers.values())
        scans = [shards.scanned(file, "glyphs", _labels_in, 3) for file in files]
        style, character, path = np.hstack(scans)[:, rows]
        character = np.where(character == "", "0", character).astype(np.int32)
        style = shards.without_gaps(style, "unreadable")
        return table.with_columns(style=style, character=character, path=path)

    def encoded_image(self, examples: Examples, row: int) -> bytes:
        features = shards.features_of(examples, row)
        _labels_in(features)  # A record without them is bad, whatever its image.
        return features.blob("image/encoded")

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        strip = images.decoder.decode(self.encoded_image(examples, row))
        if (width := strip.shape[1] // len(PANELS)) == 0:
            raise DataError("its image is too narrow for three panels.", kind="bad record")
        panels = zip(PANELS, np.split(strip, [width, 2 * width], axis=1), strict=True)
        example = {name: images.fit(panel, name) for name, panel in panels}
        return example | {ORIGINAL_SIZE: np.array([len(strip), width])}


def _shard_paths(index: FileIndex, split: str) -> list[Path]:
    files = index.other_files(index.root / f"{split}-tfrecords-output")
    return [path for path in files if path.name.startswith(f"{split}-")]


def _labels_in(features: Features) -> tuple[str, str, str]:
    style = features.text("image/style_name") or str(features.integer("image/style_label"))
    return style, str(features.integer("image/character_label")), features.text("image/path")
