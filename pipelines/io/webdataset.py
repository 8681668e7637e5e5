"""WebDataset tars with random access. An example is a run of members that share a key."""

import io
import itertools
import json
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipelines.core import DataError
from pipelines.io import cache_folder, storage
from pipelines.io.archives import tar_members
from pipelines.io.folders import EXTENSIONS
from pipelines.io.inflating import GZIP_MAGIC, inflated

INDEX_FORMAT = 2
ENDINGS = (".tar", ".tar.gz", ".tgz")
LONGEST_LABEL = 1 << 20


class TarShard:
    """`image` and `label` are endings, such as jpg and cls, or json:KEY. None finds the usual."""

    def __init__(self, path: Path, image: str | None, label: str | None, max_bytes: int) -> None:
        self.path, self.image, self.label, self.max_bytes = path, image, label, max_bytes
        key = storage.digest([INDEX_FORMAT, "tar", storage.stamp(path), image, label])
        folder = cache_folder.cached("indexes", key, self._index)
        self.spans = np.load(folder / "spans.npy")
        self.names, self.labels = np.array(json.loads((folder / "texts.json").read_bytes()), object)
        self.plain = folder / "inflated" if (folder / "inflated").exists() else path

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, number: int) -> bytes:
        start, size = self.spans[number].tolist()
        if size > self.max_bytes:
            cause = f"over {self.max_bytes:,} bytes (dataset.max_record_bytes)."
            raise DataError(cause, kind="over a limit")
        with open(self.plain, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, start)

    def _index(self, folder: Path) -> None:
        with self.path.open("rb") as file:
            is_plain = file.read(2) != GZIP_MAGIC
        rows = list(self._examples(self.path if is_plain else inflated(self.path, folder)))
        spans = np.array([row[2:] for row in rows], np.int64).reshape(-1, 2)
        np.save(folder / "spans.npy", spans)
        storage.write_json(folder / "texts.json", [[row[at] for row in rows] for at in (0, 1)])

    def _examples(self, plain: Path) -> Iterator[tuple[str, str, int, int]]:
        """The image's name, the label, and where the image's bytes lie."""
        wanted = (p for p in tar_members(plain, self.path) if Path(p[0].name).name[:1] != ".")
        ending, _, key = (self.label or "").partition(":")
        for stem, members in itertools.groupby(wanted, lambda pair: _parts(pair[0].name)[0]):
            images, labels = [], {}
            for member, content in members:
                own = _parts(member.name)[1]
                if own == self.image if self.image else f".{own}".endswith(EXTENSIONS):
                    images.append(member)
                elif own in (ending, "cls", "json"):
                    labels[own] = content.read(LONGEST_LABEL)
            if len(images) > 1 or (labels and not images):
                cause = f"{stem} has {len(images)} images. See dataset.image_key."
                raise DataError(cause, kind="bad record", where=self.path)
            for image in images:
                chosen = ending or ("cls" if "cls" in labels else "json")
                label = self._label(labels.get(chosen), chosen, key or "label", stem)
                yield image.name.removeprefix("./"), label, image.offset_data, image.size

    def _label(self, content: bytes | None, ending: str, key: str, stem: str) -> str:
        """Empty where there is none."""
        try:
            text = (content or b"").decode().strip()
            found = json.loads(text).get(key) if text and ending == "json" else text
            return "" if found is None else str(found)
        except (ValueError, AttributeError) as error:
            cause = f"{stem}.{ending} holds no label ({error})."
            raise DataError(cause, kind="bad record", where=self.path) from error


def members(key: str, parts: dict[str, bytes]) -> bytes:
    """The bytes of one example in a tar, which ends with END."""
    buffer = io.BytesIO()
    for ending, content in parts.items():
        header = tarfile.TarInfo(f"{key}.{ending}")
        header.size = len(content)
        buffer.write(header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE))
    return buffer.getvalue()


END = bytes(2 * tarfile.BLOCKSIZE)


def _parts(name: str) -> tuple[str, str]:
    """The key, which ends at the file name's first dot, and the ending."""
    folder, slash, file = name.rpartition("/")
    stem, _, ending = file.partition(".")
    return folder + slash + stem, ending.lower()
