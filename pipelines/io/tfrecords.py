"""TFRecord files with random access, through an offset index that is built once.

A record is its length (8 bytes), the length's checksum (4), the payload, and its checksum (4).
A damaged stretch keeps one place in the index and fails when read, so it costs no other record.
"""

import mmap
import os
import re
import struct
from array import array
from pathlib import Path

import google_crc32c
import numpy as np

from pipelines.core import DataError
from pipelines.io import cache_folder, storage
from pipelines.io.inflating import inflated

INDEX_FORMAT = 2
HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
PLAUSIBLE_LENGTH = re.compile(rb"(?=(?!\0{4}).{4}\0{4})", re.DOTALL)


class RecordFile:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path = path
        self.max_bytes = max_bytes
        self.key = storage.digest([INDEX_FORMAT, storage.stamp(path)])
        folder = cache_folder.cached("indexes", self.key, self._index)
        self.offsets = np.load(folder / "offsets.npy")
        self.plain = folder / "inflated" if (folder / "inflated").exists() else path

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> bytes:
        start, end = self.offsets[number : number + 2].tolist()
        if start == end:
            raise DataError("the file is empty.", kind="cut file")
        # Opened for each read: a set can have more shards than a process has descriptors.
        with open(self.plain, "rb", buffering=0) as file:
            header = os.pread(file.fileno(), HEADER.size, start)
            length = _length_in(header)
            if length is None and len(header) == HEADER.size:
                raise DataError("the file is cut, corrupt or no TFRecord.", kind="bad record")
            if length is None or start + HEADER.size + length + FOOTER.size != end:
                raise DataError("the file ends inside it. Copy the file again.", kind="cut file")
            if length > self.max_bytes:
                cause = f"{length:,} bytes is over {self.max_bytes:,} (dataset.max_record_bytes)."
                raise DataError(cause, kind="over a limit")
            body = os.pread(file.fileno(), length + FOOTER.size, start + HEADER.size)
        payload = body[:length]
        if body[length:] != FOOTER.pack(_checksum(payload)):
            raise DataError("its checksum is wrong: the record is corrupt.", kind="bad record")
        return payload

    def is_empty(self, number: int) -> bool:
        return bool(self.offsets[number + 1] - self.offsets[number] == HEADER.size + FOOTER.size)

    def _index(self, folder: Path) -> None:
        with self.path.open("rb") as file:
            is_plain = _length_in(file.read(HEADER.size)) is not None
        plain = self.path if is_plain else inflated(self.path, folder)
        # An empty file is one bad record, so that it is neither missed nor fatal.
        np.save(folder / "offsets.npy", _offsets(plain) if plain.stat().st_size else [0, 0])


def frame(payload: bytes) -> bytes:
    """The bytes of one record."""
    length = struct.pack("<Q", len(payload))
    return length + FOOTER.pack(_checksum(length)) + payload + FOOTER.pack(_checksum(payload))


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _length_in(header: bytes) -> int | None:
    if len(header) < HEADER.size:
        return None
    length, checksum = HEADER.unpack(header)
    return length if checksum == _checksum(header[:8]) else None


def _offsets(path: Path) -> np.ndarray:
    size = path.stat().st_size
    offsets = array("q", [0])
    with path.open("rb", buffering=0) as file:
        while (start := offsets[-1]) < size:
            length = _length_in(os.pread(file.fileno(), HEADER.size, start))
            if length is None:
                offsets.append(_next_header(file.fileno(), start + 1))
            else:
                offsets.append(min(size, start + HEADER.size + length + FOOTER.size))
    return np.frombuffer(offsets, np.int64)


def _next_header(descriptor: int, start: int) -> int:
    data = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    places = (match.start() for match in PLAUSIBLE_LENGTH.finditer(data, start))
    sound = (at for at in places if _length_in(data[at : at + HEADER.size]) is not None)
    return next(sound, len(data))
