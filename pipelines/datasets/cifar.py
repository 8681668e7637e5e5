"""The cifar dataset: CIFAR-10 and CIFAR-100, in their binary format."""

import re
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, cast

import numpy as np
import pooch

from pipelines.core import DataError, Example, Kind, UserError
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples, to_object_array
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.shards import ShardsBySplit, list_shards
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, to_size
from pipelines.data.splits.predefined import Splitter
from pipelines.io import cache_folder, storage
from pipelines.io.cifar_binary import CifarFile, decode_cifar_image
from pipelines.io.folders import list_entries, suggest_subfolders
from pipelines.io.images import convert_channels
from pipelines.io.text import read_lines

# The .bin files are searched for in these folders of the root, in this order.
DATA_FOLDERS = (".", "cifar", "cifar-10-batches-bin", "cifar-100-binary")
FILE_PATTERNS = {"train": r"(data_batch_.*|train)\.bin", "test": r"(test_batch|test)\.bin"}


@dataclass(frozen=True, kw_only=True)
class Cifar(Dataset):
    """CIFAR-10, or CIFAR-100 with `label_bytes=2`, from the binary version's .bin files."""

    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL}
    validates_on_test = True
    anchor = "centre"

    size: Side = 32
    label_bytes: Literal[1, 2] = 1
    coarse_labels: bool = False
    download: bool = False
    url: str = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    checksum: str = "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"

    def locate_root(self) -> Path | None:
        """Return the root. With dataset.download=true, first download the data if it is missing."""
        if not self.download:
            return self.root

        root = self.root or cache_folder.get_cache_dir() / "downloads" / "cifar"
        if _find_data_folder(root) is None:
            with storage.hold_lock(root / ".cifar.lock"):
                # Another process may have downloaded the data while this one waited for the lock.
                if _find_data_folder(root) is None:
                    self._download(root)
        return root

    def build_reader(self) -> Reader:
        """Return the reader of CIFAR's binary files."""
        return CifarReader(self)

    def preprocessing(self) -> list[LoadStep]:
        """Return a resize to dataset.size."""
        return [Resize(to_size(self.size), "area" if self.size == 32 else self.resize_method)]

    def _download(self, root: Path) -> None:
        """Download the archive to the cache, verify its checksum, and extract it to root/cifar."""
        try:
            downloads = cache_folder.get_cache_dir() / "downloads"
            archive_path = pooch.retrieve(self.url, self.checksum, path=downloads, progressbar=True)
        except (OSError, ValueError) as error:
            raise UserError(f"Could not download {self.url}: {error}") from error

        destination = root / "cifar"
        if any(destination.glob("*")):
            raise UserError(
                f"Cannot extract CIFAR into {destination}, because it holds other files. "
                "Set dataset.root to another folder."
            )
        with (
            storage.open_atomic_folder(destination) as folder,
            tarfile.open(archive_path) as archive,
        ):
            for member in archive:
                member_file = archive.extractfile(member)
                if member_file:
                    (folder / Path(member.name).name).write_bytes(member_file.read())


@dataclass(frozen=True)
class CifarReader(Reader):
    """Reads CIFAR's .bin files, in which each record is one or two label bytes and an image."""

    dataset: Cifar

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        """Return one example for each record of CIFAR's binary files, with its label and split."""
        folder = _find_data_folder(index.root)
        if folder is None:
            raise UserError(
                f"{index.root} has no data_batch_*.bin, either directly or in cifar/ or "
                "cifar-10-batches-bin/. Point dataset.root at the binary version of CIFAR, or add "
                "dataset.download=true." + suggest_subfolders(index.root, "data_batch_*.bin")
            )

        label_bytes = self.dataset.label_bytes
        paths: ShardsBySplit = {split: _find_split_files(folder, split) for split in FILE_PATTERNS}
        listing = list_shards(index, paths, lambda path: CifarFile(path, label_bytes))
        examples, rows = splitter.split(listing)
        class_names = self._read_class_names(folder)

        # In CIFAR-100, the first label byte is the coarse label, and the second is the fine one.
        label_offset = 0 if self.dataset.coarse_labels else label_bytes - 1
        files = [cast(CifarFile, file) for file in examples.containers.values()]
        labels = np.concatenate([file.read_labels(label_offset) for file in files])[rows]

        # A label that is out of range keeps its number as its name, and is reported later.
        unnamed_labels = [str(label) for label in range(len(class_names), 256)]
        names_by_label = to_object_array([*class_names, *unnamed_labels])
        examples = examples.with_columns(label=names_by_label[labels])
        return replace(examples, classes={"label": tuple(class_names)})

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        """Decode one CIFAR record's pixels, and resize them."""
        pixels = decode_cifar_image(cast(bytes, examples.get_input_file(row)))
        return images.load(convert_channels(pixels, self.dataset.channels))

    def _read_class_names(self, folder: Path) -> list[str]:
        """Return the class names from CIFAR's names file. A class with no name gets its number."""
        if self.dataset.label_bytes == 1:
            path = folder / "batches.meta.txt"
            default_num_classes = 10
        elif self.dataset.coarse_labels:
            path = folder / "coarse_label_names.txt"
            default_num_classes = 20
        else:
            path = folder / "fine_label_names.txt"
            default_num_classes = 100

        names = [name for _, name in read_lines(path)] if path.exists() else []
        if len(set(names)) < len(names):
            cause = "two classes have the same name. Give each its own."
            raise DataError(cause, kind="bad line", where=path)

        num_classes = self.dataset.num_classes or len(names) or default_num_classes
        return names[:num_classes] + [str(label) for label in range(len(names), num_classes)]


def _find_split_files(folder: Path, split: str) -> list[Path]:
    """Return the paths of a folder's .bin files for the split "train" or "test"."""
    pattern = FILE_PATTERNS[split]
    return [path for path in list_entries(folder) if re.fullmatch(pattern, path.name.lower())]


def _find_data_folder(root: Path) -> Path | None:
    """Return the root or the subfolder that holds CIFAR's training files, or None if none does."""
    for name in DATA_FOLDERS:
        folder = root / name
        if folder.is_dir() and _find_split_files(folder, "train"):
            return folder
    return None
