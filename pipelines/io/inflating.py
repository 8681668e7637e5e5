"""Compressed shards, inflated once so that they have random access."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

GZIP_MAGIC = b"\x1f\x8b"
DAMAGE = b"\xff" * 16  # reads as one bad record, or a bad header
CHUNK = 1 << 16


def inflated(path: Path, folder: Path) -> Path:
    """Its copy in the folder, or the file itself if it is not compressed."""
    with path.open("rb") as file:
        start = file.read(2)
    if start != GZIP_MAGIC and not (start[:1] == b"\x78" and int.from_bytes(start) % 31 == 0):
        return path
    with (folder / "inflated").open("wb") as plain:
        try:
            plain.writelines(_pieces(path))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            plain.write(DAMAGE)  # nothing after it can be inflated
    return folder / "inflated"


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        if file.peek(2).startswith(GZIP_MAGIC):
            yield from iter(gzip.GzipFile(fileobj=file).read1, b"")
            return
        stream = zlib.decompressobj()
        yield from map(stream.decompress, iter(lambda: file.read(CHUNK), b""))
        if not stream.eof or stream.unused_data:
            raise EOFError
