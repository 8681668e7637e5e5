"""Counting the levels (stored pixel values) in a set of masks, and checking their palettes."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core import DataError, catch_data_error, parallel
from pipelines.data.examples import Examples
from pipelines.io import cache_folder, storage
from pipelines.io.decoding import iterate_image_stamps
from pipelines.io.masks import WHITE, MaskColour, StoredMask
from pipelines.standalone.tiles import Window, iterate_tiles

CACHE_VERSION = 2
MAX_LEVELS_PER_PART = 1000  # An image with this many levels is a photograph, and not a mask.
WHOLE_MASK = (-1, -1)  # the corner of a mask that is not cut into tiles
PALETTE_REMEDY = (
    "Set dataset.mask_values=indices if the palette indices are the classes, or colours if the "
    "colours are."
)
# Returns a row's mask, and whether to cut it into tiles.
ReadMask = Callable[[int], tuple[StoredMask, bool]]


class MaskLevels(NamedTuple):
    """The level counts of a set of masks. A "part" is a whole mask, or one tile of a scene."""

    pixels_by_level: Counter[int]  # over all masks except JPEGs
    binary_white_pixels: int  # the pixels of 255 in masks that have only 0 and 255
    palette_problem: tuple[str, str] | None  # why the palettes are ambiguous, and in which file
    parts: np.ndarray  # [parts, 3]: the table's row, and the top and left of the part
    part_counts: np.ndarray  # [count, 3]: a part's index, a level, and its pixels in that part


class SingleMaskCounts(NamedTuple):
    """The level counts and the palette of one mask."""

    counts_by_corner: dict[tuple[int, int], dict[int, int]]  # each part's pixels of each level
    is_lossy: bool
    used_colours: Mapping[int, MaskColour]  # the palette entries that the mask uses, by index
    palette_hash: int


class PaletteUse(NamedTuple):
    """The palette entries that one mask file uses."""

    path: str
    used_colours: Mapping[int, MaskColour]
    palette_hash: int


def count_levels(
    table: Examples, read_mask: ReadMask, colours: Mapping[MaskColour, int], read_settings: object
) -> MaskLevels:
    """Count the levels in all of a table's masks, or load the counts from the cache.

    `colours` has the class file's level for each colour. `read_settings` is part of the cache key,
    so it must hold every setting that `read_mask` depends on.
    """
    assert table.annotations is not None
    rows = range(len(table))
    paths = (table.get_path(row, position) for position in range(len(table.files)) for row in rows)
    fingerprints = map(table.annotations.compute_fingerprint, rows)
    key = storage.compute_digest(
        ["levels", CACHE_VERSION, read_settings, *fingerprints, *iterate_image_stamps(paths)]
    )
    folder = cache_folder.get_or_build_entry(
        "indexes", key, partial(_scan_masks, table, read_mask, colours)
    )

    pixels, binary_white_pixels, palette_problem = json.loads((folder / "levels.json").read_bytes())
    parts = np.load(folder / "parts.npy")
    part_counts = np.load(folder / "counts.npy")
    return MaskLevels(
        Counter(dict(pixels)), binary_white_pixels, palette_problem, parts, part_counts
    )


def _scan_masks(
    table: Examples, read_mask: ReadMask, colours: Mapping[MaskColour, int], folder: Path
) -> None:
    """Read every mask of a table, and write the fields of `MaskLevels` into a cache folder."""
    pixels_by_level: Counter[int] = Counter()
    binary_white_pixels = 0
    palette_uses: dict[object, PaletteUse] = {}
    parts: list[tuple[int, int, int]] = []
    part_counts: list[tuple[int, int, int]] = []

    count_mask = partial(catch_data_error, partial(_count_mask, read_mask))
    for row, result in enumerate(
        parallel.map_with_progress(count_mask, range(len(table)), "Reading masks")
    ):
        if isinstance(result, DataError):  # The error is reported when the example is loaded.
            parts.append((row, *WHOLE_MASK))
            continue

        mask_pixels: Counter[int] = Counter()
        for corner, counts in result.counts_by_corner.items():
            part_counts += [(len(parts), level, count) for level, count in counts.items()]
            parts.append((row, *corner))
            if not result.is_lossy:
                mask_pixels.update(counts)
        pixels_by_level += mask_pixels
        if mask_pixels.keys() <= {0, WHITE}:
            binary_white_pixels += mask_pixels[WHITE]

        if result.used_colours:
            palette_use = PaletteUse(
                table.get_path(row, 1), result.used_colours, result.palette_hash
            )
            palette_uses.setdefault((result.palette_hash, tuple(result.used_colours)), palette_use)

    palette_problem = _find_palette_problem(palette_uses.values(), colours)
    summary = [list(pixels_by_level.items()), binary_white_pixels, palette_problem]
    storage.write_json(folder / "levels.json", summary)
    np.save(folder / "parts.npy", np.array(parts, int).reshape(-1, 3))
    np.save(folder / "counts.npy", np.array(part_counts, int).reshape(-1, 3))


def _count_mask(read_mask: ReadMask, row: int) -> SingleMaskCounts:
    """Count the levels in one row's mask, whole or tile by tile."""
    mask, is_tiled = read_mask(row)
    windows: dict[tuple[int, int], Window | None] = {}
    if is_tiled:
        for tile in iterate_tiles(mask.levels.shape):
            rows, columns = tile.core
            windows[rows.start, columns.start] = tile.core
    else:
        windows[WHOLE_MASK] = None

    counts_by_corner = {}
    for corner, window in windows.items():
        level_counts = list(mask.read_window(window).count_levels().items())
        counts_by_corner[corner] = dict(level_counts[:MAX_LEVELS_PER_PART])

    used_colours: dict[int, MaskColour] = {}
    if mask.palette:
        for counts in counts_by_corner.values():
            used_colours |= {index: mask.palette[index] for index in counts}
    return SingleMaskCounts(
        counts_by_corner, mask.is_lossy, used_colours, hash(tuple(mask.palette))
    )


def _find_palette_problem(
    palette_uses: Iterable[PaletteUse], levels_by_colour: Mapping[MaskColour, int]
) -> tuple[str, str] | None:
    """Return a message and a mask's path if palette indices may not be the classes, or else None.

    Image editors and optimizers renumber a palette, and preserve only the colours.
    """
    # The first use of each index and of each colour: its index, colour, path and palette hash.
    first_uses: dict[int | MaskColour, tuple[int, MaskColour, str, int]] = {}
    for path, used_colours, palette_hash in palette_uses:
        is_grey_mask = all(len(set(colour)) == 1 for colour in used_colours.values())
        for index, colour in used_colours.items():
            entry = f"its palette has {colour} at the index {index}"
            listed_index = levels_by_colour.get(colour)
            if listed_index is not None and index not in (listed_index, WHITE):
                cause = f"{entry}, but the class file has that colour as {listed_index}."
                return f"{cause} {PALETTE_REMEDY}", path

            is_unlisted_grey = is_grey_mask and listed_index is None
            if (
                is_unlisted_grey
                and len(used_colours) > 1
                and not _is_natural_grey(index, colour[0])
            ):
                cause = f"{entry}, which happens when an optimizer saves a grey mask."
                return f"{cause} {PALETTE_REMEDY}", path

            for key in (index, colour):
                first_index, first_colour, first_path, first_hash = first_uses.setdefault(
                    key, (index, colour, path, palette_hash)
                )
                if (first_index, first_colour) != (index, colour) and first_hash != palette_hash:
                    cause = (
                        f"{entry}, and that of {first_path} has {first_colour} at {first_index}."
                    )
                    return f"{cause} {PALETTE_REMEDY}", path
    return None


def _is_natural_grey(index: int, grey: int) -> bool:
    """Return whether a palette that was never renumbered would have this grey at this index."""
    return grey in (0, index) or (index, grey) == (1, WHITE) or index == WHITE
