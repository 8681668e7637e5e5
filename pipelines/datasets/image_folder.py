"""A flat folder of images, class folders, or train/ beside val/ and test/."""

from dataclasses import dataclass
from typing import ClassVar

from pipelines.core import Kind
from pipelines.data.examples import Examples
from pipelines.data.families import CroppedPhotographs
from pipelines.data.index import FileIndex
from pipelines.data.layouts.class_folders import list_class_folders
from pipelines.data.reader import Reader
from pipelines.data.splits.stated import Splitter


@dataclass(frozen=True, kw_only=True)
class ImageFolder(CroppedPhotographs):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    def build_reader(self) -> Reader:
        return FolderReader(self)


class FolderReader(Reader):
    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        return splitter.split(list_class_folders(index)).examples
