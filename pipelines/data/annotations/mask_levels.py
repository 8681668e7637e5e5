"""Which levels a set of masks holds, and whether their palettes can be trusted."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core import DataError, caught, parallel
from pipelines.core.scenes import tiles_of
from pipelines.data.examples import Examples
from pipelines.io import cache_folder, storage
from pipelines.io.decoding import stamps_of_all
from pipelines.io.masks import WHITE, Colour, Mask

FORMAT = 2  # of the cache entry
MOST_LEVELS = 1000  # of one mask, which is a photograph long before that
CHOOSE = "Say which of them are the classes: dataset.mask_values=indices, or colours."
WHOLE = (-1, -1)
Used = Mapping[int, Colour]  # a palette's entries that a mask has pixels of
Counts = dict[tuple[int, int], dict[int, int]]  # of each level, by each tile's corner


class Levels(NamedTuple):
    pixels: Counter[int]  # JPEGs are not counted
    white_alone: int  # the pixels of 255 in masks that have nothing else but 0
    palette_doubt: tuple[str, str] | None  # a cause, and the file
    parts: np.ndarray  # each whole mask or tile: its row of the table, its top and its left
    counts: np.ndarray  # a part, a level, and its pixels there


def levels_of(
    table: Examples,
    mask_of: Callable[[int], tuple[Mask, bool]],
    colours: Mapping[Colour, int],
    reading: object,
) -> Levels:
    """`mask_of` gives a row's mask and whether to cut it in tiles, by the settings in `reading`."""

    def counted(row: int) -> tuple[Counts, bool, Used, int]:
        mask, is_tiled = mask_of(row)
        tiles = (tile.core for tile in tiles_of(mask.levels.shape))
        windows = {(y.start, x.start): (y, x) for y, x in tiles} if is_tiled else {WHOLE: None}
        every = ((corner, mask.within(window).counts()) for corner, window in windows.items())
        counts = {corner: dict(list(own.items())[:MOST_LEVELS]) for corner, own in every}
        used = {at: mask.palette[at] for own in counts.values() for at in own if mask.palette}
        return counts, mask.is_lossy, used, hash(tuple(mask.palette))

    def scan(folder: Path) -> None:
        pixels, alone, palettes = Counter[int](), 0, dict[object, tuple[str, Used, int]]()
        parts, triples = list[tuple[int, int, int]](), list[tuple[int, int, int]]()
        every = parallel.each(partial(caught, counted), range(len(table)), "Reading masks")
        for row, found in enumerate(every):
            if isinstance(found, DataError):  # which loading reports
                found = {WHOLE: {}}, True, {}, 0
            counts, is_lossy, used, palette = found
            whole = Counter[int]()
            for corner, own in counts.items():
                triples += [(len(parts), *each) for each in own.items()]
                parts.append((row, *corner))
                whole.update({} if is_lossy else own)
            pixels += whole
            alone += whole[WHITE] * (whole.keys() <= {0, WHITE})
            if used:
                palettes.setdefault((palette, tuple(used)), (table.path(row, 1), used, palette))
        doubt = _doubt(palettes.values(), colours)
        storage.write_json(folder / "levels.json", [list(pixels.items()), alone, doubt])
        np.save(folder / "parts.npy", np.array(parts, int).reshape(-1, 3))
        np.save(folder / "counts.npy", np.array(triples, int).reshape(-1, 3))

    files = (table.path(row, part) for part in range(len(table.files)) for row in range(len(table)))
    assert table.annotations is not None
    runs = map(table.annotations.fingerprint, range(len(table)))
    key = storage.digest(["levels", FORMAT, reading, *runs, *stamps_of_all(files)])
    folder = cache_folder.cached("indexes", key, scan)
    pixels, alone, doubt = json.loads((folder / "levels.json").read_bytes())
    arrays = (np.load(folder / f"{name}.npy") for name in ("parts", "counts"))
    return Levels(Counter(dict(pixels)), alone, doubt, *arrays)


def _doubt(
    masks: Iterable[tuple[str, Used, int]], table: Mapping[Colour, int]
) -> tuple[str, str] | None:
    """Editors and optimizers renumber a palette, and keep only how the picture looks."""
    seen: dict[int | Colour, tuple[int, Colour, str, int]] = {}
    for path, used, palette in masks:
        is_grey = all(len(set(colour)) == 1 for colour in used.values())
        for index, colour in used.items():
            told = f"its palette has {colour} at the index {index}"
            if index not in (table.get(colour, index), WHITE):
                return f"{told}, which the table has as {table[colour]}. {CHOOSE}", path
            is_plain = colour[0] in (0, index) or (index, colour[0]) == (1, WHITE) or index == WHITE
            if is_grey and not is_plain and len(used) > 1 and colour not in table:
                return f"{told}, as an optimizer saves a grey mask. {CHOOSE}", path
            for key in (index, colour):
                at, theirs, other, own = seen.setdefault(key, (index, colour, path, palette))
                if (at, theirs) != (index, colour) and own != palette:
                    return f"{told}, and that of {other} has {theirs} at {at}. {CHOOSE}", path
    return None
