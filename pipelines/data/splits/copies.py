"""Finding input images that have identical bytes, under whatever names."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_128, xxh3_128_intdigest

from pipelines.core import DataError, parallel
from pipelines.data.adapter import DatasetParts
from pipelines.data.examples import Examples
from pipelines.data.reader import Reader
from pipelines.io import archives, cache_folder, storage

SAMPLE_BYTES = 2048  # from a file's start, and as many from its middle
# With more files than this, the cached result is checked against their folders' dates and not
# against each file's, which would take seconds in every command.
MOST_FILES_STAMPED = 100_000


def find_originals(table: Examples, rows: np.ndarray, parts: DatasetParts) -> np.ndarray:
    """Return, for each of the rows, the position among them of the first with the same image.

    The rows must have different files or records. The result is cached.
    """

    def compare() -> np.ndarray:
        originals = np.arange(len(rows))
        for positions in _find_copies(table, rows, parts):
            originals[positions] = positions[0]
        return originals

    if not cache_folder.is_writable():
        return compare()
    key = _cache_key(table, rows, parts.reader)
    folder = cache_folder.cached("indexes", key, lambda new: np.save(new / "copies", compare()))
    return np.load(folder / "copies.npy")


def _find_copies(table: Examples, rows: np.ndarray, parts: DatasetParts) -> list[list[int]]:
    """Return groups of positions. Each comparison is made only where the cheaper ones all tie."""
    reader, decoder = parts.reader, parts.images.decoder
    max_bytes = parts.settings.max_record_bytes

    def paths(position: int) -> list[str]:
        return [table.path(rows[position], part) for part in table.input_parts]

    def sizes(position: int) -> Hashable:
        byte_counts = tuple(map(archives.size_of, paths(position)))
        # Empty and oversized files are errors, unless they are scenes, which are read by window.
        is_valid = min(byte_counts) > 0 and (
            max(byte_counts) <= max_bytes or table.corners is not None
        )
        return byte_counts if is_valid else None

    def is_image(position: int) -> bool:
        """Failed downloads are often identical, and each is to be reported as a bad file."""
        try:
            decoder.sides_of(decoder.open(table.file(rows[position])))
        except DataError as error:
            return error.kind != "undecodable image"
        return True

    def record_hash(position: int) -> Hashable:
        image = reader.encoded_image(table, rows[position])
        return xxh3_128_intdigest(image) if isinstance(image, bytes) and image else None

    is_record = np.zeros(len(rows), bool)
    if table.containers and table.records is not None:
        is_record = table.records[rows] >= 0
    groups = _refine([np.flatnonzero(~is_record).tolist()], sizes, in_threads=False)
    groups = _refine(groups, lambda position: tuple(map(_hash_sample, paths(position))))
    groups = _refine(groups, lambda position: tuple(map(_hash_whole, paths(position))))
    groups = [group for group in groups if is_image(group[0])]
    # A record's size includes its label and its name, so it says nothing about its image.
    return groups + _refine([np.flatnonzero(is_record).tolist()], record_hash)


def _refine(
    groups: list[list[int]], key_of: Callable[[int], Hashable], in_threads: bool = True
) -> list[list[int]]:
    """Divide each group by a key, and drop whatever is then alone or has no key."""

    def key_or_none(position: int) -> Hashable:
        with suppress(OSError, DataError):  # Loading reports it.
            return key_of(position)
        return None

    numbers = [number for number, group in enumerate(groups) for _ in group]
    positions = [position for group in groups for position in group]
    keys: Iterable[Hashable] = map(key_or_none, positions)
    if in_threads and positions:
        keys = parallel.each(key_or_none, positions, "Looking for copies")
    refined = defaultdict(list)
    for number, position, key in zip(numbers, positions, keys, strict=True):
        if key is not None:
            refined[number, key].append(position)
    return [group for group in refined.values() if len(group) > 1]


def _hash_sample(path: str) -> int:
    with archives.open_file(path) as file:
        start = file.read(SAMPLE_BYTES)
        file.seek(archives.size_of(path) // 2)  # Uncompressed formats start with the same header.
        return xxh3_128_intdigest(start + file.read(SAMPLE_BYTES))


def _hash_whole(path: str) -> int:
    total = xxh3_128()
    with archives.open_file(path) as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.intdigest()


def _cache_key(table: Examples, rows: np.ndarray, reader: Reader) -> str:
    paths: Sequence[str] = [path for part in table.input_parts for path in table.files[part][rows]]
    listing = "\0".join(paths).encode(errors="surrogateescape")
    records = b"" if table.records is None else table.records[rows].tobytes()
    stamped: Iterable[str | Path] = dict.fromkeys(paths)
    if len(paths) > MOST_FILES_STAMPED:
        folders = {path.rpartition("/")[0] for path in paths}
        stamped = sorted(folders | table.containers.keys())
    stamps = storage.digest(storage.stamp(os.path.join(table.root, path)) for path in stamped)
    settings = reader.dataset.max_record_bytes, table.corners is None, table.image_key
    return storage.digest(["copies", type(reader), settings, listing, records, stamps])
