"""Finds duplicates: input images that have identical bytes, whatever their names."""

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

SAMPLE_BYTES = 2048  # read from a file's start, and again from its middle
READ_BLOCK_BYTES = 1 << 20
# With more files than this, the cached result is checked against the timestamps of their folders.
# Checking each file would take seconds in every command.
MAX_STAMPED_FILES = 100_000


def find_originals(table: Examples, rows: np.ndarray, parts: DatasetParts) -> np.ndarray:
    """Return, for each of `rows`, the position in `rows` of the first one with identical bytes.

    No two of the rows may refer to the same file or record. The result is cached on disk.
    """

    def compute_originals() -> np.ndarray:
        """Return, for each row, the position of the first row with an identical image."""
        originals = np.arange(len(rows))
        for positions in _find_duplicate_groups(table, rows, parts):
            originals[positions] = positions[0]
        return originals

    def write_cache(folder: Path) -> None:
        """Compute which rows are duplicates, and save the result in the cache folder."""
        np.save(folder / "copies", compute_originals())

    if not cache_folder.is_writable():
        return compute_originals()
    key = _make_cache_key(table, rows, parts.reader)
    return np.load(cache_folder.get_or_build_entry("indexes", key, write_cache) / "copies.npy")


def _find_duplicate_groups(
    table: Examples, rows: np.ndarray, parts: DatasetParts
) -> list[list[int]]:
    """Return the groups of positions in `rows` whose input images have identical bytes.

    Files are compared by size, then by a sample, then in full, each time only if they still tie.
    """
    decoder = parts.images.decoder

    def list_paths(position: int) -> list[str]:
        """Return the paths of one example's input images."""
        return [table.get_path(rows[position], part) for part in table.input_parts]

    def read_sizes(position: int) -> Hashable:
        """Return the byte sizes of one example's input files, or None if empty or too large."""
        sizes = tuple(map(archives.get_file_size, list_paths(position)))
        # Empty and oversized files are errors. A scene is read by window, and has no limit.
        is_oversized = max(sizes) > parts.settings.max_record_bytes and table.corners is None
        if min(sizes) == 0 or is_oversized:
            return None
        return sizes

    def hash_samples(position: int) -> Hashable:
        """Return a hash of a small part of each of one example's input files."""
        return tuple(map(_hash_sample, list_paths(position)))

    def hash_whole_files(position: int) -> Hashable:
        """Return a hash of the whole content of each of one example's input files."""
        return tuple(map(_hash_whole, list_paths(position)))

    def is_image(position: int) -> bool:
        """Return whether an example's input file is an image, judging by its header."""
        try:
            decoder.read_size(decoder.open(table.get_input_file(rows[position])))
        except DataError as error:
            return error.kind != "undecodable image"
        return True

    def hash_record(position: int) -> Hashable:
        """Return a hash of the image bytes in one record, or None if it has none."""
        image = parts.reader.get_encoded_image(table, rows[position])
        return xxh3_128_intdigest(image) if isinstance(image, bytes) and image else None

    is_record = np.zeros(len(rows), bool)
    if table.containers and table.records is not None:
        is_record = table.records[rows] >= 0

    file_groups = _split_groups([np.flatnonzero(~is_record).tolist()], read_sizes, in_threads=False)
    file_groups = _split_groups(file_groups, hash_samples)
    file_groups = _split_groups(file_groups, hash_whole_files)
    # Failed downloads are often identical, but each of them must be reported as a bad file.
    file_groups = [group for group in file_groups if is_image(group[0])]

    # A record's size includes its label and its name, so records cannot be compared by size.
    record_groups = _split_groups([np.flatnonzero(is_record).tolist()], hash_record)
    return file_groups + record_groups


def _split_groups(
    groups: list[list[int]], compute_key: Callable[[int], Hashable], in_threads: bool = True
) -> list[list[int]]:
    """Split each group of positions by a key, and return the parts that have several members.

    A position is dropped if its key is None or its file cannot be read.
    """

    def try_compute_key(position: int) -> Hashable:
        """Return one example's file size or hash, or None if its file cannot be read."""
        with suppress(OSError, DataError):  # Loading reports the error.
            return compute_key(position)
        return None

    group_indices = [group_index for group_index, group in enumerate(groups) for _ in group]
    positions = [position for group in groups for position in group]
    keys: Iterable[Hashable]
    if in_threads and positions:
        keys = parallel.map_with_progress(try_compute_key, positions, "Looking for duplicates")
    else:
        keys = map(try_compute_key, positions)

    subgroups = defaultdict(list)
    for group_index, position, key in zip(group_indices, positions, keys, strict=True):
        if key is not None:
            subgroups[group_index, key].append(position)
    return [group for group in subgroups.values() if len(group) > 1]


def _hash_sample(path: str) -> int:
    """Hash a few bytes from the start of a file and a few from its middle."""
    with archives.open_file(path) as file:
        start = file.read(SAMPLE_BYTES)
        # The start alone is not enough, because uncompressed files begin with the same header.
        file.seek(archives.get_file_size(path) // 2)
        return xxh3_128_intdigest(start + file.read(SAMPLE_BYTES))


def _hash_whole(path: str) -> int:
    """Hash all bytes of a file."""
    hasher = xxh3_128()
    with archives.open_file(path) as file:
        while block := file.read(READ_BLOCK_BYTES):
            hasher.update(block)
    return hasher.intdigest()


def _make_cache_key(table: Examples, rows: np.ndarray, reader: Reader) -> str:
    """Return a cache key that changes with the rows' files, their timestamps and the settings."""
    paths: Sequence[str] = [path for part in table.input_parts for path in table.files[part][rows]]
    joined_paths = "\0".join(paths).encode(errors="surrogateescape")
    records = b"" if table.records is None else table.records[rows].tobytes()

    stamped_paths: Iterable[str]
    if len(paths) <= MAX_STAMPED_FILES:
        stamped_paths = dict.fromkeys(paths)
    else:
        folders = {path.rpartition("/")[0] for path in paths}
        stamped_paths = sorted(folders | table.containers.keys())
    stamps = storage.compute_digest(
        storage.get_file_stamp(os.path.join(table.root, path)) for path in stamped_paths
    )

    settings = reader.dataset.max_record_bytes, table.corners is None, table.image_key
    return storage.compute_digest(["copies", type(reader), settings, joined_paths, records, stamps])
