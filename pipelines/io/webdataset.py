"""WebDataset tars with random access.

An example is a group of members with the same key. The key is the name up to the first dot of the
file name, and the rest is the extension: 0001.jpg and 0001.cls are one example.
"""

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
from pipelines.io.archives import iterate_tar_members, resolve_tar_link
from pipelines.io.folders import IMAGE_EXTENSIONS
from pipelines.io.inflating import DECOMPRESSED_FILE, GZIP_MAGIC, decompress_into

INDEX_FORMAT = 3
TAR_EXTENSIONS = (".tar", ".tar.gz", ".tgz")
MAX_LABEL_BYTES = 1 << 20
END_MARKER = bytes(2 * tarfile.BLOCKSIZE)
TarMember = tuple[str, int, int]  # A member's name, and the offset and size of its content.


class TarShard:
    """A WebDataset tar, as a sequence of its images' bytes, with their `names` and `labels`.

    `image_key` is an extension such as jpg. `label_key` is an extension such as cls, or json:KEY.
    With None, the common ones are tried. The first use of a tar builds its index in the cache.
    """

    def __init__(
        self, path: Path, image_key: str | None, label_key: str | None, max_bytes: int
    ) -> None:
        """Index the tar file's examples, or load that index from the cache."""
        self.path = path
        self.image_key = image_key
        self.label_key = label_key
        self.max_bytes = max_bytes

        cache_key = storage.compute_digest(
            [INDEX_FORMAT, "tar", storage.get_file_stamp(path), image_key, label_key]
        )
        folder = cache_folder.get_or_build_entry("indexes", cache_key, self._build_index)
        self.spans = np.load(folder / "spans.npy")
        self.names, self.labels = np.array(json.loads((folder / "texts.json").read_bytes()), object)
        decompressed_path = folder / DECOMPRESSED_FILE
        self.uncompressed_path = decompressed_path if decompressed_path.exists() else path

    def __len__(self) -> int:
        """Return the number of examples in the tar file."""
        return len(self.spans)

    def __getitem__(self, index: int) -> bytes:
        """Return an image's bytes, or raise a `DataError` if they are over `max_bytes`."""
        offset, size = self.spans[index].tolist()
        if size > self.max_bytes:
            cause = f"the image is over {self.max_bytes:,} bytes (dataset.max_record_bytes)."
            raise DataError(cause, kind="over a limit")
        with open(self.uncompressed_path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    def _build_index(self, folder: Path) -> None:
        """Write the images' spans, names and labels into a folder, and decompress a gzip there."""
        with self.path.open("rb") as file:
            is_compressed = file.read(2) == GZIP_MAGIC
        tar_path = decompress_into(self.path, folder) if is_compressed else self.path

        names, labels, spans = [], [], []
        for (name, offset, size), label in self._iterate_examples(tar_path):
            names.append(name)
            labels.append(label)
            spans.append((offset, size))
        np.save(folder / "spans.npy", np.array(spans, np.int64).reshape(-1, 2))
        storage.write_json(folder / "texts.json", [names, labels])

    def _iterate_examples(self, tar_path: Path) -> Iterator[tuple[TarMember, str]]:
        """Yield each example's image and label from an uncompressed tar.

        Raise a `DataError` if an example has several images, or a label and no image.
        """
        configured_extension, _, json_key = (self.label_key or "").partition(":")
        with tar_path.open("rb") as file:
            for key, members in self._group_members(tar_path):
                images = [members[extension] for extension in members if self._is_image(extension)]
                label_extension = configured_extension
                if not label_extension:
                    label_extension = "cls" if "cls" in members else "json"

                # A lone file with no digit in its name, such as info.json, describes the shard.
                lacks_image = label_extension in members and not images and re.search(r"\d", key)
                if len(images) > 1 or lacks_image:
                    cause = f"{key} has {len(images)} images, not one. Check dataset.image_key."
                    raise DataError(cause, kind="bad record", where=self.path)

                if images:
                    _, offset, size = members.get(label_extension, ("", 0, 0))
                    content = os.pread(file.fileno(), min(size, MAX_LABEL_BYTES), offset)
                    label = self._parse_label(content, label_extension, json_key or "label", key)
                    yield images[0], label

    def _is_image(self, extension: str) -> bool:
        """Return whether the member with this extension is its example's image."""
        if self.image_key:
            return extension == self.image_key
        return f".{extension}".endswith(IMAGE_EXTENSIONS)

    def _group_members(self, tar_path: Path) -> list[tuple[str, dict[str, TarMember]]]:
        """Return each example's key, with its members by extension.

        The members may come in any order. A repeated key and extension starts another example.
        """
        groups: list[tuple[str, dict[str, TarMember]]] = []
        latest_group_by_key: dict[str, dict[str, TarMember]] = {}
        for name, offset, size in self._list_members(tar_path):
            key, extension = _split_name(name)
            if key not in latest_group_by_key or extension in latest_group_by_key[key]:
                latest_group_by_key[key] = {}
                groups.append((key, latest_group_by_key[key]))
            latest_group_by_key[key][extension] = name, offset, size
        return groups

    def _list_members(self, tar_path: Path) -> list[TarMember]:
        """Return the members that are not hidden, in order.

        A link has the offset and size of its target, and a broken link has the size 0.
        """
        # A location is an offset and a size. For a link to a later member, it is that member's
        # name until the end, and for a link out of the archive it is None.
        locations_by_name: dict[Any, Any] = {}
        visible_members = []
        for member, content in iterate_tar_members(tar_path, self.path):
            name = os.path.normpath(member.name)
            if content:
                locations_by_name[name] = member.offset_data, member.size
            else:
                target = resolve_tar_link(member, self.path)
                locations_by_name[name] = locations_by_name.get(target, target)
            if os.path.basename(name)[0] != ".":
                visible_members.append((name, locations_by_name[name]))

        members = []
        for name, location in visible_members:
            span = locations_by_name.get(location, location)
            offset, size = span if isinstance(span, tuple) else (0, 0)
            members.append((name, offset, size))
        return members

    def _parse_label(self, content: bytes, extension: str, json_key: str, example_key: str) -> str:
        """Return the label in a member's text or JSON, or "" if there is none.

        Raise a `DataError` if the member is not UTF-8, or if a .json member is not an object.
        """
        try:
            text = content.decode().strip()
            if not text or extension != "json":
                return text
            label = json.loads(text).get(json_key)
            return "" if label is None else str(label)
        except (ValueError, AttributeError) as error:
            cause = f"{example_key}.{extension} holds no label ({error})."
            raise DataError(cause, kind="bad record", where=self.path) from error


def encode_example(key: str, contents_by_extension: dict[str, bytes]) -> bytes:
    """Return the tar members of one example. A tar is these for each example, then `END_MARKER`."""
    buffer = io.BytesIO()
    for extension, content in contents_by_extension.items():
        header = tarfile.TarInfo(f"{key}.{extension}")
        header.size = len(content)
        padding = bytes(-len(content) % tarfile.BLOCKSIZE)
        buffer.write(header.tobuf() + content + padding)
    return buffer.getvalue()


def _split_name(name: str) -> tuple[str, str]:
    """Split a member's name at its file name's first dot, into a key and a lower-case extension."""
    folder, slash, file_name = name.rpartition("/")
    stem, _, extension = file_name.partition(".")
    return folder + slash + stem, extension.lower()
