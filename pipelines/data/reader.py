"""What a reader is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from pipelines.core import DataError, Example, Size
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.settings import DatasetSettings
from pipelines.data.splits.stated import Splitter
from pipelines.io.decoding import File


@dataclass(frozen=True)
class Reader(ABC):
    """Lists a dataset's examples, and loads one of them.

    A subclass writes `list_examples` in three steps:

    1. Call a layout, which finds the rows in the index.
    2. Pass its `Listing` to `splitter.split`, which gives the rows their splits.
    3. Add the labels as columns, or the annotations as an `AnnotationColumn`.

    The default `load` suits an example that is one image with its annotation.
    """

    # Whether it opens files only through the decoder, which reads a zip's members in place.
    reads_inside_zips: ClassVar[bool] = True

    dataset: DatasetSettings

    @abstractmethod
    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples: ...

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Return the fields that are not columns of the table, and the input's original size."""
        example = images.load(self.encoded_image(examples, row))
        if examples.annotations is None:
            return example
        height, width = example[ORIGINAL_SIZE].tolist()
        try:
            return example | examples.annotations.load(row, (height, width))
        except DataError as error:
            raise error.at(examples.path(row)) from error

    def encoded_image(self, examples: Examples, row: int) -> File:
        """Return an example's input image, without any label that shares its record."""
        return examples.file(row)

    def choose_size(self, examples: Examples, images: ImageLoader) -> Size | None:
        """Return a value for dataset.size, if that is left to the data."""
        return None
