"""The image_folder dataset: a folder of images, or a folder for each class."""

from dataclasses import dataclass
from typing import ClassVar

from pipelines.core import Kind
from pipelines.data.examples import Examples
from pipelines.data.families import CroppedPhotographs
from pipelines.data.index import FileIndex
from pipelines.data.layouts.class_folders import list_class_folders
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Splitter


@dataclass(frozen=True, kw_only=True)
class ImageFolder(CroppedPhotographs):
    """Images in one folder or in class folders, optionally under train/, val/ and test/."""

    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    def build_reader(self) -> Reader:
        """Return the reader of class folders."""
        return FolderReader(self)


class FolderReader(Reader):
    """Reads image files, and takes each one's class, if any, from the name of its folder."""

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each image, labelled by its class folder."""
        return splitter.split(list_class_folders(index)).examples
