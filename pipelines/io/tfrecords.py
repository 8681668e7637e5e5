"""TFRecord files with random access, through an index of offsets that is built once.

A record is its length (8 bytes), the length's checksum (4), the payload, and its checksum (4).
A damaged stretch counts as one record, which fails when it is read, so no other record is lost.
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
from pipelines.io.inflating import DECOMPRESSED_FILE, decompress_into

INDEX_FORMAT = 2
HEADER = struct.Struct("<QI")
CHECKSUM = struct.Struct("<I")
# This matches before eight bytes that could be a length above 0 and below 4 GiB.
PLAUSIBLE_LENGTH = re.compile(rb"(?=(?!\0{4}).{4}\0{4})", re.DOTALL)


class RecordFile:
    """A TFRecord file, compressed or not, as a sequence of its records' payloads.

    Opening it builds an index in the cache, unless one is already there.
    """

    def __init__(self, path: Path, max_bytes: int) -> None:
        """Index the file's records, or load that index from the cache."""
        self.path = path
        self.max_bytes = max_bytes
        self.key = storage.compute_digest([INDEX_FORMAT, storage.get_file_stamp(path)])

        folder = cache_folder.get_or_build_entry("indexes", self.key, self._build_index)
        self.offsets = np.load(folder / "offsets.npy")
        decompressed_path = folder / DECOMPRESSED_FILE
        self.uncompressed_path = decompressed_path if decompressed_path.exists() else path

    def __len__(self) -> int:
        """Return the number of records in the file."""
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        """Return a record's payload, or raise a `DataError` if it is damaged or too large."""
        start, end = self.offsets[index : index + 2].tolist()
        if start == end:
            raise DataError("the file is empty.", kind="cut file")

        # A dataset can have more shards than a process can keep open, so each read opens the file.
        with open(self.uncompressed_path, "rb", buffering=0) as file:
            header = os.pread(file.fileno(), HEADER.size, start)
            length = _parse_length(header)
            if length is None and len(header) == HEADER.size:
                cause = "the file is cut short, corrupt or not a TFRecord file."
                raise DataError(cause, kind="bad record")
            if length is None or start + HEADER.size + length + CHECKSUM.size != end:
                cause = "the file ends inside this record. Copy the file again."
                raise DataError(cause, kind="cut file")
            if length > self.max_bytes:
                cause = f"{length:,} bytes is over {self.max_bytes:,} (dataset.max_record_bytes)."
                raise DataError(cause, kind="over a limit")
            body = os.pread(file.fileno(), length + CHECKSUM.size, start + HEADER.size)

        payload = body[:length]
        if body[length:] != CHECKSUM.pack(_compute_masked_crc(payload)):
            raise DataError("its checksum is wrong: the record is corrupt.", kind="bad record")
        return payload

    def is_empty(self, index: int) -> bool:
        """Return whether a record's payload has no bytes, without reading the record."""
        return bool(self.offsets[index + 1] - self.offsets[index] == HEADER.size + CHECKSUM.size)

    def _build_index(self, folder: Path) -> None:
        """Write the records' offsets into a folder, with a decompressed copy if one is needed."""
        with self.path.open("rb") as file:
            starts_with_record = _parse_length(file.read(HEADER.size)) is not None
        path = self.path if starts_with_record else decompress_into(self.path, folder)

        # An empty file counts as one bad record, so that it is neither missed nor fatal.
        offsets = _find_offsets(path) if path.stat().st_size else [0, 0]
        np.save(folder / "offsets.npy", offsets)


def encode_tfrecord(payload: bytes) -> bytes:
    """Return the bytes of one TFRecord: the payload, with its length and the checksums."""
    length = struct.pack("<Q", len(payload))
    length_checksum = CHECKSUM.pack(_compute_masked_crc(length))
    payload_checksum = CHECKSUM.pack(_compute_masked_crc(payload))
    return length + length_checksum + payload + payload_checksum


def _compute_masked_crc(data: bytes) -> int:
    """Return the masked CRC-32C that the TFRecord format uses as its checksum."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _parse_length(header: bytes) -> int | None:
    """Return the payload length in a record's header, or None if the header is short or corrupt."""
    if len(header) < HEADER.size:
        return None
    length, checksum = HEADER.unpack(header)
    return length if checksum == _compute_masked_crc(header[:8]) else None


def _find_offsets(path: Path) -> np.ndarray:
    """Return the offset at which each record or damaged stretch starts, then the file's size."""
    size = path.stat().st_size
    offsets = array("q", [0])
    offset = 0
    with path.open("rb", buffering=0) as file:
        while offset < size:
            length = _parse_length(os.pread(file.fileno(), HEADER.size, offset))
            if length is None:
                offset = _find_next_header(file.fileno(), offset + 1)
            else:
                offset = min(size, offset + HEADER.size + length + CHECKSUM.size)
            offsets.append(offset)
    return np.frombuffer(offsets, np.int64)


def _find_next_header(descriptor: int, start: int) -> int:
    """Return the offset of the first valid header from `start` on, or else the file's size."""
    data = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    for match in PLAUSIBLE_LENGTH.finditer(data, start):
        offset = match.start()
        if _parse_length(data[offset : offset + HEADER.size]) is not None:
            return offset
    return len(data)
