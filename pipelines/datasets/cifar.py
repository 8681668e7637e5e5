"""CIFAR-10 and CIFAR-100, in their binary format."""

import re
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, cast

import numpy as np
import pooch

from pipelines.core import DataError, Example, Kind, UserError
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples, texts
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.layouts.shards import ShardsBySplit, list_shards
from pipelines.data.load_steps import LoadStep, Resize
from pipelines.data.reader import Reader
from pipelines.data.settings import Side, as_size
from pipelines.data.splits.stated import Splitter
from pipelines.io import cache_folder, storage
from pipelines.io.cifar_binary import CifarFile, image_of
from pipelines.io.folders import entries, one_level_down
from pipelines.io.images import with_channels
from pipelines.io.text import read_lines

FOLDERS = (".", "cifar", "cifar-10-batches-bin", "cifar-100-binary")
FILES = {"train": r"(data_batch_.*|train)\.bin", "test": r"(test_batch|test)\.bin"}


@dataclass(frozen=True, kw_only=True)
class Cifar(Dataset):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL}
    validates_on_test, anchor = True, "centre"

    size: Side = 32
    label_bytes: Literal[1, 2] = 1
    coarse_labels: bool = False
    download: bool = False
    url: str = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    checksum: str = "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"

    def locate(self) -> Path | None:
        if not self.download:
            return self.root
        root = self.root or cache_folder.cache_dir() / "downloads" / "cifar"
        if _folder_in(root) is None:
            with storage.locked(root / ".cifar.lock"):
                if _folder_in(root) is None:
                    self._download(root)
        return root

    def build_reader(self) -> Reader:
        return CifarReader(self)

    def preprocessing(self) -> list[LoadStep]:
        return [Resize(as_size(self.size), "area" if self.size == 32 else self.resize_method)]

    def _download(self, root: Path) -> None:
        try:
            downloads = cache_folder.cache_dir() / "downloads"
            archive = pooch.retrieve(self.url, self.checksum, path=downloads, progressbar=True)
        except (OSError, ValueError) as error:
            raise UserError(f"Could not download {self.url}: {error}") from error
        if any((root / "cifar").glob("*")):
            raise UserError(f"{root / 'cifar'} holds other files. Name another dataset.root.")
        with storage.atomic_folder(root / "cifar") as folder, tarfile.open(archive) as members:
            for member in members:
                if content := members.extractfile(member):
                    (folder / Path(member.name).name).write_bytes(content.read())


@dataclass(frozen=True)
class CifarReader(Reader):
    dataset: Cifar

    def list_examples(self, index: FileIndex, splitter: Splitter) -> Examples:
        folder, label_bytes = _folder_in(index.root), self.dataset.label_bytes
        if folder is None:
            raise UserError(
                f"{index.root} has no data_batch_*.bin, and nor has its cifar/ or "
                "cifar-10-batches-bin/. Point dataset.root at the binary version of CIFAR, or add "
                "dataset.download=true." + one_level_down(index.root, "data_batch_*.bin")
            )
        files: ShardsBySplit = {split: _files(folder, split) for split in FILES}
        listing = list_shards(index, files, lambda path: CifarFile(path, label_bytes))
        table, rows = splitter.split(listing)
        names, byte = (
            self._class_names(folder),
            0 if self.dataset.coarse_labels else label_bytes - 1,
        )
        labels = [cast(CifarFile, file).labels(byte) for file in table.containers.values()]
        name_of_byte = texts([*names, *map(str, range(len(names), 256))])
        table = table.with_columns(label=name_of_byte[np.concatenate(labels)[rows]])
        return replace(table, classes={"label": tuple(names)})

    def load(self, examples: Examples, row: int, images: ImageLoader) -> Example:
        pixels = image_of(cast(bytes, examples.file(row)))
        return images.load(with_channels(pixels, self.dataset.channels))

    def _class_names(self, folder: Path) -> list[str]:
        file, usual_count = "batches.meta.txt", 10
        if self.dataset.label_bytes == 2:
            level, usual_count = ("coarse", 20) if self.dataset.coarse_labels else ("fine", 100)
            file = f"{level}_label_names.txt"
        path = folder / file
        names = [name for _, name in read_lines(path)] if path.exists() else []
        if len(set(names)) < len(names):
            raise DataError("a class is named twice.", kind="bad line", where=path)
        count = self.dataset.num_classes or len(names) or usual_count
        return names[:count] + [str(label) for label in range(len(names), count)]


def _files(folder: Path, split: str) -> list[Path]:
    return [path for path in entries(folder) if re.fullmatch(FILES[split], path.name.lower())]


def _folder_in(root: Path) -> Path | None:
    folders = (root / name for name in FOLDERS)
    return next((folder for folder in folders if folder.is_dir() and _files(folder, "train")), None)
