"""The image_folder dataset: a folder of images, or a folder for each class."""

from dataclasses import dataclass
from typing import ClassVar

from pipelines.core import Kind, UserError
from pipelines.data.examples import Examples
from pipelines.data.families import CroppedPhotographs
from pipelines.data.formats.files import ToolSettings
from pipelines.data.formats.image_labels import find_exported_labels
from pipelines.data.index import FileIndex
from pipelines.data.layouts.class_folders import find_folder_labels, list_class_folders
from pipelines.data.reader import Reader
from pipelines.data.splits.predefined import Splitter


@dataclass(frozen=True, kw_only=True)
class ImageFolder(CroppedPhotographs, ToolSettings):
    """Images in one folder or in class folders, or with an export of Label Studio or CVAT."""

    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL, "path": Kind.TEXT}

    def build_reader(self) -> Reader:
        """Return the reader of class folders."""
        return FolderReader(self)


@dataclass(frozen=True)
class FolderReader(Reader):
    """Reads image files, and takes each one's class, if any, from an export or from its folder."""

    dataset: ImageFolder

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each image, labelled by a tool's export or by its class folder."""
        # A run of 0.4.0 or earlier read the class folders, whatever else the root had.
        names = [] if splitter.is_lenient and find_folder_labels(index) else index.non_image_files
        export = find_exported_labels(index, self.dataset, [index.root / name for name in names])
        if not export:
            index.leftovers.note_unused_settings(self.dataset, ["disagreements"], "class folders")
            return splitter.split(list_class_folders(index)).examples

        if export.class_names & set(find_folder_labels(index).values()):
            raise UserError(
                f"{index.root} has class folders, and also classes in {export.file}. To learn the "
                f"folders, set dataset.leave_out={export.file}. For the file, set "
                "dataset=image_table."
            )
        return export.list_examples(splitter, "label", self.dataset)
