"""Decompressing gzip and zlib shards once, so that their records can be read in any order."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

GZIP_MAGIC = b"\x1f\x8b"
DECOMPRESSED_FILE = "inflated"
DAMAGE_MARKER = b"\xff" * 16  # It reads as one bad TFRecord, or as a bad tar header.
CHUNK_BYTES = 1 << 16


def decompress_into(path: Path, folder: Path) -> Path:
    """Write a decompressed copy of a file into a folder, and return the copy's path.

    Return `path` itself if it is not compressed. A damaged file's copy ends with `DAMAGE_MARKER`.
    """
    with path.open("rb") as file:
        magic = file.read(2)
    is_zlib = magic[:1] == b"\x78" and int.from_bytes(magic) % 31 == 0
    if magic != GZIP_MAGIC and not is_zlib:
        return path

    decompressed_path = folder / DECOMPRESSED_FILE
    with decompressed_path.open("wb") as output:
        try:
            output.writelines(_decompress_chunks(path))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            output.write(DAMAGE_MARKER)  # Nothing after the damage can be decompressed.
    return decompressed_path


def _decompress_chunks(path: Path) -> Iterator[bytes]:
    """Yield a gzip or zlib file's content in chunks. Raise an error on reaching any damage."""
    with path.open("rb") as file:
        if file.peek(2).startswith(GZIP_MAGIC):
            gzip_file = gzip.GzipFile(fileobj=file)
            while chunk := gzip_file.read1():
                yield chunk
            return

        decompressor = zlib.decompressobj()
        while chunk := file.read(CHUNK_BYTES):
            yield decompressor.decompress(chunk)
        if not decompressor.eof or decompressor.unused_data:
            raise EOFError
