"""WebDataset tars with random access. An example is the members that share a key."""

import io
import json
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import DataError
from pipelines.io import cache_folder, storage
from pipelines.io.archives import tar_members, target_of
from pipelines.io.folders import EXTENSIONS
from pipelines.io.inflating import GZIP_MAGIC, inflated

INDEX_FORMAT = 3
ENDINGS = (".tar", ".tar.gz", ".tgz")
LONGEST_LABEL = 1 << 20
Span = tuple[str, int, int]  # a member's name, start and size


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
        ending, _, key = (self.label or "").partition(":")
        with plain.open("rb") as file:
            for stem, parts in self._samples(plain):
                is_image = self.image.__eq__ if self.image else _is_image
                images = [parts[own] for own in filter(is_image, parts)]
                chosen = ending or ("cls" if "cls" in parts else "json")
                # With no digit in its name, a lone file is about the whole shard.
                if len(images) > 1 or (chosen in parts and not images and re.search(r"\d", stem)):
                    cause = f"{stem} has {len(images)} images. See dataset.image_key."
                    raise DataError(cause, kind="bad record", where=self.path)
                for name, start, size in images:
                    _, at, length = parts.get(chosen, ("", 0, 0))
                    content = os.pread(file.fileno(), min(length, LONGEST_LABEL), at)
                    yield name, self._label(content, chosen, key or "label", stem), start, size

    def _samples(self, plain: Path) -> list[tuple[str, dict[str, Span]]]:
        """Each key's members by their endings, in any order. An ending again starts another."""
        listed, spans = list[tuple[str, Any]](), dict[Any, Any]()
        for member, content in tar_members(plain, self.path):
            name = os.path.normpath(member.name)
            target = None if content else target_of(member, self.path)
            # A link to a later member holds its name for now.
            spans[name] = (
                (member.offset_data, member.size) if content else spans.get(target, target)
            )
            listed += [(name, spans[name])] * (os.path.basename(name)[0] != ".")
        samples: list[tuple[str, dict[str, Span]]] = []
        latest: dict[str, dict[str, Span]] = {}
        for name, found in listed:
            stem, ending = _parts(name)
            if stem not in latest or ending in latest[stem]:
                samples.append((stem, {}))
                latest[stem] = samples[-1][1]
            span = spans.get(found, found)
            start, size = span if isinstance(span, tuple) else (0, 0)
            latest[stem][ending] = name, start, size
        return samples

    def _label(self, content: bytes, ending: str, key: str, stem: str) -> str:
        """Empty where there is none."""
        try:
            text = content.decode().strip()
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


def _is_image(ending: str) -> bool:
    return f".{ending}".endswith(EXTENSIONS)


def _parts(name: str) -> tuple[str, str]:
    """The key, which ends at the file name's first dot, and the ending."""
    folder, slash, file = name.rpartition("/")
    stem, _, ending = file.partition(".")
    return folder + slash + stem, ending.lower()
