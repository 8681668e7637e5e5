"""The fonts dataset: TFRecords of a source glyph, a target glyph and the target's skeleton."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, cast

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pipelines.core import DataError, Example, Frame, Kind, Schema, Size, UserError
from pipelines.data.dataset import Dataset
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.geometry import compute_load_size
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts import shards
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import to_size
from pipelines.data.splits.predefined import Splitter
from pipelines.io.tf_example import ExampleFeatures
from pipelines.io.tfrecords import RecordFile

# A record's image has these panels side by side, from left to right.
PANELS = ("source", "target", "skeleton")
# `prepare` copies the source font to this file in the root, so that `predict` can draw new text.
SOURCE_FONT_FILE = "source.font"


@dataclass(frozen=True, kw_only=True)
class Fonts(Dataset):
    """Glyphs for font style transfer: each in a source font, in a target font and as a skeleton."""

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
    asset_files = (SOURCE_FONT_FILE,)

    channels: Literal[1, 3] = 1
    scale_size: PositiveInt = 286
    crop_size: PositiveInt = 256
    fine_tune_styles: NonNegativeInt = 0

    def __post_init__(self) -> None:
        """Raise a `UserError` if the crop is larger than the resized image."""
        if self.scale_size < self.crop_size:
            raise UserError(
                "dataset.scale_size is smaller than dataset.crop_size. "
                "Increase dataset.scale_size, or decrease dataset.crop_size."
            )

    def build_reader(self) -> Reader:
        """Return the reader of the glyphs' TFRecords."""
        return FontsReader(self)

    def preprocessing(self) -> list[LoadStep]:
        """Return a resize to `scale_size`, which changes in proportion if dataset.size is set."""
        scale_size = to_size(self.scale_size)
        crop_size = to_size(self.crop_size)
        load_size = compute_load_size(self.requested_size or crop_size, scale_size, crop_size)
        return [Resize(load_size, "area")]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        """Return the model's input size: dataset.size, or else `crop_size`."""
        return Frame(size=self.requested_size or to_size(self.crop_size), method=self.resize_method)

    def update_schema(self, schema: Schema) -> Schema:
        """Forbid flips, and reserve class indices for the styles that fine-tuning will add."""
        spare_classes = schema.spare_classes + self.fine_tune_styles
        return replace(schema, may_mirror=False, spare_classes=spare_classes)


class FontsReader(Reader):
    """Reads the TFRecords in train-tfrecords-output/ and test-tfrecords-output/."""

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each glyph record, with its style, character and split."""
        shard_paths: shards.ShardsBySplit = {
            split: _find_shard_paths(index, split) for split in ("train", "test")
        }
        if not shard_paths["train"]:
            train_folder = "train-tfrecords-output"
            raise shards.make_no_shards_error(index.root, f"{train_folder}/train-*", train_folder)

        max_bytes = self.dataset.max_record_bytes
        listing = shards.list_shards(index, shard_paths, lambda path: RecordFile(path, max_bytes))
        examples, rows = splitter.split(listing)

        # Each file gives a [3, records] array of strings, which are empty for a bad record.
        labels_by_file = [
            shards.scan_records(cast(RecordFile, file), "glyphs", _read_labels, 3)
            for file in examples.containers.values()
        ]
        styles, characters, paths = np.hstack(labels_by_file)[:, rows]
        character_ids = np.where(characters == "", "0", characters).astype(np.int32)
        styles = shards.fill_empty_labels(styles, "unreadable")
        return examples.with_columns(style=styles, character=character_ids, path=paths)

    def get_encoded_image(self, examples: Examples, row: int) -> bytes:
        """Return a record's encoded image. Raise a `DataError` if its labels are invalid."""
        features = shards.read_features(examples, row)
        _read_labels(features)  # A record without labels is bad, even if its image is valid.
        return features.get_bytes("image/encoded")

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load a record's image and cut it into three panels. The last takes any extra columns."""
        strip = images.decoder.decode(self.get_encoded_image(examples, row))
        height = strip.shape[0]
        panel_width = strip.shape[1] // len(PANELS)
        if panel_width == 0:
            raise DataError("its image is too narrow for three panels.", kind="bad record")

        panels = np.split(strip, [panel_width, 2 * panel_width], axis=1)
        example = {
            name: images.fit(panel, name) for name, panel in zip(PANELS, panels, strict=True)
        }
        return example | {ORIGINAL_SIZE: np.array([height, panel_width])}


def _find_shard_paths(index: FileIndex, split: str) -> list[Path]:
    """Return the paths of a split's TFRecord files, SPLIT-tfrecords-output/SPLIT-*."""
    paths = index.list_other_files(index.root / f"{split}-tfrecords-output")
    return [path for path in paths if path.name.startswith(f"{split}-")]


def _read_labels(features: ExampleFeatures) -> tuple[str, str, str]:
    """Return a record's style (its name, or else its id), character id and path, as strings."""
    style = features.get_text("image/style_name") or str(features.get_integer("image/style_label"))
    character_id = str(features.get_integer("image/character_label"))
    return style, character_id, features.get_text("image/path")
