"""CIFAR-10 and CIFAR-100, in their binary format."""

import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pooch

from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import Kind
from pipelines.core.schema import Size
from pipelines.datasets.base import Dataset
from pipelines.datasets.load_steps import LoadStep, Resize
from pipelines.datasets.shards import Shards
from pipelines.datasets.source import Example, Source
from pipelines.formats import cifar_binary
from pipelines.formats.folders import entries, one_level_down
from pipelines.formats.images import with_channels
from pipelines.formats.text import read_lines
from pipelines.system import cache_folder, storage
from pipelines.transforms.framing import Frame

FOLDERS = (".", "cifar", "cifar-10-batches-bin", "cifar-100-binary")
FILES = {"train": r"(data_batch_.*|train)\.bin", "test": r"(test_batch|test)\.bin"}
SIZE = (cifar_binary.SIDE, cifar_binary.SIDE)


@dataclass(frozen=True, kw_only=True)
class Cifar(Dataset):
    fields: ClassVar = {"image": Kind.INPUT, "label": Kind.LABEL}
    validates_on_test = True

    label_bytes: Literal[1, 2] = 1
    coarse_labels: bool = False
    download: bool = False
    url: str = ""
    checksum: str = ""

    def locate(self) -> Path | None:
        if not self.download:
            return self.root
        root = self.root or cache_folder.cache_dir() / "downloads" / "cifar"
        if _folder_in(root) is None:
            with storage.locked(root / ".cifar.lock"):
                if _folder_in(root) is None:
                    self._download(root)
        return root

    def read(self, root: Path) -> dict[str, Source]:
        folder = self._folder(root)
        names = self.declared_classes(root)
        found = {split: _files(folder, split) for split in FILES}
        return {split: self._source(paths, names) for split, paths in found.items() if paths}

    def declared_classes(self, root: Path) -> list[str]:
        file, usual_count = "batches.meta.txt", 10
        if self.label_bytes == 2:
            level, usual_count = ("coarse", 20) if self.coarse_labels else ("fine", 100)
            file = f"{level}_label_names.txt"
        path = self._folder(root) / file
        names = [name for _, name in read_lines(path)] if path.exists() else []
        if len(set(names)) < len(names):
            raise DataError("a class is named twice.", kind="bad line", where=path)
        count = self.num_classes or len(names) or usual_count
        return names[:count] + [str(label) for label in range(len(names), count)]

    def preprocessing(self) -> list[LoadStep]:
        return [Resize(SIZE, "area")]

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=SIZE, method=self.bilinear)

    def _folder(self, root: Path) -> Path:
        if folder := _folder_in(root):
            return folder
        raise UserError(
            f"{root} has no data_batch_*.bin, and nor has its cifar/ or cifar-10-batches-bin/. "
            "Point dataset.root at the binary version of CIFAR, or add dataset.download=true."
            + one_level_down(root, "data_batch_*.bin")
        )

    def _source(self, paths: list[Path], names: list[str]) -> Source:
        files = [cifar_binary.open_records(path, self.label_bytes) for path in paths]
        shards = Shards(paths, [len(records) for records in files])
        byte = 0 if self.coarse_labels else self.label_bytes - 1
        name_of_byte = np.array([*names, *map(str, range(len(names), 256))], object)

        def load(number: int) -> Example:
            shard, record = shards.locate(number)
            image = cifar_binary.image_of(files[shard][record])
            return {"image": self.decode_and_fit(with_channels(image, self.channels))}

        labels = np.concatenate([records[:, byte] for records in files])
        return shards.source(load, {"label": name_of_byte[labels]})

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


def _files(folder: Path, split: str) -> list[Path]:
    return [path for path in entries(folder) if re.fullmatch(FILES[split], path.name.lower())]


def _folder_in(root: Path) -> Path | None:
    folders = (root / name for name in FOLDERS)
    return next((folder for folder in folders if folder.is_dir() and _files(folder, "train")), None)
