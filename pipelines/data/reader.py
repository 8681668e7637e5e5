"""`Reader`, the base class of the code that lists and loads a dataset's examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from pipelines.core import Crop, DataError, Example
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.settings import DatasetSettings
from pipelines.data.splits.predefined import Splitter
from pipelines.io.decoding import File


@dataclass(frozen=True)
class Reader(ABC):
    """Lists a dataset's examples, and loads them one at a time.

    A subclass implements `list_examples` in three steps:

    1. Call a layout, which finds the examples in the index and returns a `Listing`.
    2. Pass the `Listing` to `splitter.split`, which gives each row its split.
    3. Add the labels as columns, or the annotations as an `AnnotationColumn`.

    The default `load` suits an example that is one image with its annotation.
    """

    # Whether files are opened only through the decoder, which reads a zip without extracting it.
    reads_inside_zips: ClassVar[bool] = True

    dataset: DatasetSettings

    @abstractmethod
    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return the table of all examples under the index's root, with their predefined splits."""

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Load one row's fields that are not table columns, and its input's original size."""
        example = images.load(self.get_encoded_image(examples, row))
        if examples.annotations is None:
            return example

        height, width = example[ORIGINAL_SIZE].tolist()
        try:
            return example | examples.annotations.load(row, (height, width))
        except DataError as error:
            raise error.with_location(examples.get_path(row)) from error

    def get_encoded_image(self, examples: Examples, row: int) -> File:
        """Return a row's input image as a path or as bytes, without any label in its record."""
        return examples.get_input_file(row)

    def choose_settings(
        self, examples: Examples, images: ImageLoader, find_crop: Callable[[], Crop | None]
    ) -> dict[str, Any]:
        """Return the settings that a new run takes from its data, such as `size`.

        `find_crop` returns the augmentation's random crop, if it has one.
        """
        return {}
