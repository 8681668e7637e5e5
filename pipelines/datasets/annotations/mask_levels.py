"""Which levels a set of masks holds, and whether their palettes can be trusted."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipelines.core import DataError, caught, parallel
from pipelines.io import cache_folder, storage
from pipelines.io.masks import WHITE, Colour, MaskReader

MOST_LEVELS = 1000  # of one mask, which is a photograph long before that
CHOOSE = "Say which of them are the classes: dataset.mask_values=indices, or colours."
Used = Mapping[int, Colour]  # a palette's entries that a mask has pixels of


class Levels(NamedTuple):
    pixels: Counter[int]  # JPEGs are not counted
    white_alone: int  # the pixels of 255 in masks that have nothing else but 0
    palette_doubt: tuple[str, str] | None  # a cause, and the file


def levels_of(paths: Sequence[Path], read: MaskReader) -> Levels:
    def counted(path: Path) -> tuple[str, dict[int, int], Used, int]:
        counts = {} if (mask := read(path)).is_lossy else mask.counts()
        used = {level: mask.palette[level] for level in counts if mask.palette}
        return str(path), dict(list(counts.items())[:MOST_LEVELS]), used, hash(tuple(mask.palette))

    def scan(folder: Path) -> None:
        pixels, alone, palettes = Counter[int](), 0, dict[object, tuple[str, Used, int]]()
        for found in parallel.each(partial(caught, counted), paths, "Reading masks"):
            if not isinstance(found, DataError):  # which loading reports
                path, counts, used, palette = found
                pixels.update(counts)
                alone += counts.get(WHITE, 0) * (counts.keys() <= {0, WHITE})
                palettes.setdefault((palette, tuple(used)), (path, used, palette))
        doubt = _doubt(palettes.values(), read.colours)
        storage.write_json(folder / "levels.json", [list(pixels.items()), alone, doubt])

    key = storage.digest(["levels of masks", read[1:], *map(storage.stamp, paths)])
    kept = cache_folder.cached("indexes", key, scan) / "levels.json"
    pixels, alone, doubt = json.loads(kept.read_bytes())
    return Levels(Counter(dict(pixels)), alone, doubt)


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
