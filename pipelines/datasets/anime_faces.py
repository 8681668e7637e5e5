"""The anime_faces dataset: unlabelled face images in TFRecords."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pipelines.core import Example, Kind
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.shards import list_tfrecords, read_features
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, to_size
from pipelines.data.splits.predefined import Splitter


@dataclass(frozen=True, kw_only=True)
class AnimeFaces(Dataset):
    """Unlabelled face images from *.tfrecords files, resized to `size`."""

    fields: ClassVar = {"image": Kind.INPUT}
    anchor = "centre"

    size: Side = 64

    def build_reader(self) -> Reader:
        """Return the reader of the faces' TFRecords."""
        return FacesReader(self)

    def preprocessing(self) -> list[LoadStep]:
        """Return an area resize to dataset.size."""
        return [Resize(to_size(self.size), "area")]


class FacesReader(Reader):
    """Reads TFRecords that hold an encoded image in the feature `file_bytes`."""

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each TFRecord, with its split."""
        listing = list_tfrecords(index, self.dataset.max_record_bytes)
        return splitter.split(listing).examples

    def get_encoded_image(self, examples: Examples, row: int) -> bytes:
        """Return the PNG bytes in one example's TFRecord."""
        return read_features(examples, row).get_bytes("file_bytes")

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one face. With dataset.channels=1, grey is the unweighted mean of R, G and B."""
        rgb_decoder = replace(images.decoder, channels=3)
        pixels = rgb_decoder.decode(self.get_encoded_image(examples, row))
        if self.dataset.channels == 1 and not self.dataset.raster:
            pixels = np.rint(pixels.mean(axis=-1, keepdims=True)).astype(np.uint8)
        return images.load(pixels)
