"""Going through a table's masks once: to find their classes, count them, and cut scenes up."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from pipelines.core import DataError, caught, scenes
from pipelines.data.annotations.mask_ids import (
    MaskIds,
    fill_for,
    mask_ids,
    refuse_nodata_levels,
    thresholded,
)
from pipelines.data.annotations.mask_levels import Levels, levels_of
from pipelines.data.annotations.masks import MaskColumn, MaskFiles, MaskImage
from pipelines.data.annotations.object_numbers import refuse_object_numbers
from pipelines.data.examples import Examples, text_column, texts
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.settings import DatasetSettings, Level
from pipelines.io.mask_classes import CLASS_FILES, read_classes
from pipelines.io.masks import WHITE, Colour, Mask
from pipelines.io.stored import Stored

TILE_MARK = "@x"  # between a scene's name and the corner of one of its tiles


@dataclass(frozen=True, kw_only=True)
class MaskSettings(DatasetSettings):
    """How the levels of a mask become classes."""

    mask_values: Literal["indices", "colours"] | None = None
    ignore_index: int | None = None
    mask_threshold: Level | None = None


def count_painted(table: Examples, settings: MaskSettings, images: ImageLoader) -> Examples:
    """Complete a table of run lengths or polygons, whose levels are already class indices."""
    names, fill = table.classes["mask"], fill_for(settings.ignore_index)
    ids = MaskIds(names, fill, {index: index for index in range(len(names))} | {WHITE: fill})
    return _with_counts(table, _read_levels(table, images), ids)


def count_files(
    table: Examples, index: FileIndex, settings: MaskSettings, images: ImageLoader, is_lenient: bool
) -> Examples:
    """Complete a table whose second files are masks, with the classes that those have.

    `is_lenient` is for an earlier release's run, which may have learned any level as a class.
    """
    if not len(table):
        return table
    paths = texts([file and table.path(row, 1) for row, file in enumerate(table.files[1])])
    named, colours = _read_class_files(index, paths[paths != ""])
    named = {level: str(level) for level in range(settings.num_classes or 0)} | named
    column = MaskFiles(paths, colours, settings.mask_values or "indices")
    if settings.mask_threshold:
        ignored = None if is_lenient else settings.ignore_index
        column = replace(column, reading="brightness", ignored=ignored)
    levels = _read_levels(replace(table, annotations=column), images)
    greys = {(level, level, level) for level in levels.pixels}
    are_colours = greys and greys <= colours.keys() and max(levels.pixels) >= len(colours)
    if are_colours and column.reading == "indices":  # The class file lists them as grey colours.
        column = replace(column, reading="colours")
        levels = _read_levels(replace(table, annotations=column), images)
    if levels.palette_doubt and not settings.mask_values:
        raise DataError(levels.palette_doubt[0], kind="unknown id", where=levels.palette_doubt[1])
    if settings.mask_threshold:
        ids = thresholded(levels, named, fill_for(settings.ignore_index), settings.mask_threshold)
    else:
        if not named and not is_lenient:
            refuse_nodata_levels(levels, settings.ignore_index, table.root)
            read_part = partial(_read_part, replace(table, annotations=column), levels, images)
            refuse_object_numbers(levels, read_part, table.root)
        ids = mask_ids(levels, named, settings.ignore_index, table.root)
    table = replace(table, annotations=column, classes={"mask": tuple(ids.names)})
    return _with_counts(table, levels, ids)


def _read_levels(table: Examples, images: ImageLoader) -> Levels:
    column, decoder, steps = table.annotations, images.decoder, images.geometry.steps
    assert isinstance(column, MaskColumn)

    def read_mask(row: int) -> tuple[Mask, bool]:
        """Return a row's mask, and whether its image is a scene that is cut in tiles."""
        mask = column.read(row, decoder, MaskImage(table.path(row)), by_window=False)
        if steps or np.prod(mask.levels.shape) <= scenes.VAST:
            return mask, False
        opened = caught(decoder.open, table.file(row))
        return mask, isinstance(opened, Stored) and opened.is_scene and mask.orientation < 2

    colours = column.colours if isinstance(column, MaskFiles) else {}
    settings = [column.take(np.arange(0)), steps, replace(decoder, raster=None)]
    return levels_of(table, read_mask, colours, settings)


def _read_part(table: Examples, levels: Levels, images: ImageLoader, part: int) -> np.ndarray:
    """Return the [height, width, 1] levels of one whole mask or tile."""
    assert isinstance(table.annotations, MaskColumn)
    row, *corner = levels.parts[part].tolist()
    mask = table.annotations.read(row, images.decoder, MaskImage(table.path(row)), by_window=False)
    window = scenes.tile_at(corner, mask.levels.shape, 0).core if corner[0] >= 0 else None
    return np.asarray(mask.within(window).levels)


def _read_class_files(
    index: FileIndex, masks: np.ndarray
) -> tuple[dict[int, str], dict[Colour, int]]:
    """Read the class file in the root, or else above the masks. An export has one in each split."""
    root = index.root
    above = {Path(mask).parent for mask in masks}
    above |= {parent for folder in above for parent in folder.parents}
    folders = sorted({root, *(folder for folder in above if folder.is_relative_to(root))})
    paths = [folder / name for folder in folders for name in CLASS_FILES]
    paths = [path for path in paths if path.name in index.contents(path.parent).others]
    paths = sorted(paths, key=lambda path: len(path.parts))
    if not paths:
        return {}, {}
    first, classes = paths[0], read_classes(paths[0])
    alike = [
        path for path in paths if (len(path.parts), path.name) == (len(first.parts), first.name)
    ]
    index.claim(alike)
    for other in alike[1:]:
        if read_classes(other) != classes:
            cause = f"its classes are not those of {first}. Put one classes.txt in the root."
            raise DataError(cause, kind="bad line", where=other)
    return classes


def _with_counts(table: Examples, levels: Levels, ids: MaskIds) -> Examples:
    """Return a row for each whole image and each tile of a scene, with its pixels of each class."""
    rows, corners = levels.parts[:, 0], levels.parts[:, 1:]
    parts, part_levels, pixels = levels.counts.T
    counts = np.zeros((len(rows), len(ids.names)), np.uint32)
    classes = ids.slots_of(part_levels)
    is_class = classes != ids.fill
    np.add.at(counts, (parts[is_class], classes[is_class]), pixels[is_class].astype(np.uint32))
    if (corners >= 0).any():
        tiles = zip(table.names[rows], corners.tolist(), strict=True)
        names = texts([name if y < 0 else f"{name}{TILE_MARK}{x}y{y}" for name, (y, x) in tiles])
        layout = f"{table.layout}, with {np.sum(corners[:, 0] >= 0):,} tiles of vast scenes"
        table = replace(table.take(rows), layout=layout, names=names, corners=corners)
        table = table.with_columns(path=text_column(names))
    assert isinstance(table.annotations, MaskColumn)
    return replace(table, annotations=replace(table.annotations, ids=ids, counts=counts))
