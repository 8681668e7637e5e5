"""One pass over a table's masks, to find their classes, count pixels and cut scenes into tiles.

A "level" is a pixel value as a mask stores it, before it is mapped to a class index.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from pipelines.core import DataError, catch_data_error, scenes
from pipelines.data.annotations.mask_ids import (
    MaskIds,
    build_mask_ids,
    build_threshold_ids,
    choose_fill_value,
    reject_nodata_levels,
)
from pipelines.data.annotations.mask_levels import MaskLevels, count_levels
from pipelines.data.annotations.masks import MaskColumn, MaskFiles, MaskImage
from pipelines.data.annotations.numbered_levels import reject_instance_masks
from pipelines.data.examples import Examples, to_object_array, to_utf8_column
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.settings import DatasetSettings, Level
from pipelines.io.mask_classes import CLASS_FILES, read_classes
from pipelines.io.masks import WHITE, MaskColour, StoredMask
from pipelines.io.stored import StoredImage
from pipelines.standalone.tiles import make_tile_at

TILE_MARK = "@x"  # A tile's name is its scene's name, this mark and its corner: a.tif@x512y0.


@dataclass(frozen=True, kw_only=True)
class MaskSettings(DatasetSettings):
    """The settings that say how a mask's pixel values become classes."""

    mask_values: Literal["indices", "colours"] | None = None
    ignore_index: int | None = None
    mask_threshold: Level | None = None


def count_painted_masks(table: Examples, settings: MaskSettings, images: ImageLoader) -> Examples:
    """Return a table of run lengths or polygons with its pixel counts, and its scenes as tiles.

    Such masks are painted with class indices, so their classes are already known.
    """
    names = table.classes["mask"]
    fill = choose_fill_value(settings.ignore_index)
    class_by_level = {index: index for index in range(len(names))} | {WHITE: fill}
    ids = MaskIds(names, fill, class_by_level)
    return _add_counts_and_tiles(table, _read_levels(table, images), ids)


def count_mask_files(
    table: Examples, index: FileIndex, settings: MaskSettings, images: ImageLoader, is_lenient: bool
) -> Examples:
    """Return a table of mask files with its classes, its pixel counts, and its scenes as tiles.

    Each example's second file is its mask. `is_lenient` is for a run from an earlier release, which
    may have learned any level as a class.
    """
    if not len(table):
        return table

    paths = to_object_array(
        [table.get_path(row, 1) if file else "" for row, file in enumerate(table.files[1])]
    )
    names_from_file, colours = _read_class_files(index, paths[paths != ""])
    numbered_names = {level: str(level) for level in range(settings.num_classes or 0)}
    names_by_level = numbered_names | names_from_file

    column = MaskFiles(paths, colours, settings.mask_values or "indices")
    if settings.mask_threshold:
        ignored_level = None if is_lenient else settings.ignore_index
        column = replace(column, reading="brightness", ignored=ignored_level)
    levels = _read_levels(replace(table, annotations=column), images)
    if column.reading == "indices" and _are_grey_colours(levels, colours):
        column = replace(column, reading="colours")
        levels = _read_levels(replace(table, annotations=column), images)

    if levels.palette_problem and not settings.mask_values:
        cause, path = levels.palette_problem
        raise DataError(cause, kind="unknown id", where=path)

    table = replace(table, annotations=column)
    if settings.mask_threshold:
        fill = choose_fill_value(settings.ignore_index)
        ids = build_threshold_ids(levels, names_by_level, fill, settings.mask_threshold)
    else:
        if not names_by_level and not is_lenient:
            reject_nodata_levels(levels, settings.ignore_index, table.root)
            reject_instance_masks(levels, partial(_read_part, table, levels, images), table.root)
        ids = build_mask_ids(levels, names_by_level, settings.ignore_index, table.root)
    table = replace(table, classes={"mask": tuple(ids.names)})
    return _add_counts_and_tiles(table, levels, ids)


def _are_grey_colours(levels: MaskLevels, colours: dict[MaskColour, int]) -> bool:
    """Return whether the class file lists every level as a grey, and they cannot be indices."""
    if not levels.pixels_by_level:
        return False
    are_all_listed = all((level, level, level) in colours for level in levels.pixels_by_level)
    return are_all_listed and max(levels.pixels_by_level) >= len(colours)


def _read_levels(table: Examples, images: ImageLoader) -> MaskLevels:
    """Count the levels in all of a table's masks, or load the counts from the cache."""
    column = table.annotations
    assert isinstance(column, MaskColumn)
    decoder = images.decoder
    load_steps = images.geometry.steps

    def read_mask(row: int) -> tuple[StoredMask, bool]:
        """Return a row's mask, and whether its image is a scene that is cut into tiles."""
        mask = column.read(row, decoder, MaskImage(table.get_path(row)), by_window=False)
        if load_steps or np.prod(mask.levels.shape) <= scenes.VERY_LARGE_PIXEL_COUNT:
            return mask, False
        opened = catch_data_error(decoder.open, table.get_input_file(row))
        is_scene = isinstance(opened, StoredImage) and opened.is_scene
        is_upright = mask.orientation < 2
        return mask, is_scene and is_upright

    colours = column.colours if isinstance(column, MaskFiles) else {}
    column_settings = column.take(np.arange(0))  # A column with no rows has only its settings.
    read_settings = [column_settings, load_steps, replace(decoder, raster=None)]
    return count_levels(table, read_mask, colours, read_settings)


def _read_part(table: Examples, levels: MaskLevels, images: ImageLoader, part: int) -> np.ndarray:
    """Return the [height, width, 1] levels of one of `levels.parts`: a whole mask or a tile."""
    assert isinstance(table.annotations, MaskColumn)
    row, top, left = levels.parts[part].tolist()
    mask = table.annotations.read(
        row, images.decoder, MaskImage(table.get_path(row)), by_window=False
    )
    is_tile = top >= 0
    window = make_tile_at((top, left), mask.levels.shape, 0).core if is_tile else None
    return np.asarray(mask.read_window(window).levels)


def _read_class_files(
    index: FileIndex, mask_paths: np.ndarray
) -> tuple[dict[int, str], dict[MaskColour, int]]:
    """Return the class name of each level and the level of each colour, from the class file.

    The file that is closest to the root is used. An export has a matching file in each split, and
    a `DataError` is raised if those differ.
    """
    paths = _find_class_files(index, mask_paths)
    if not paths:
        return {}, {}

    first_path = paths[0]
    classes = read_classes(first_path)
    matching_paths = [
        path
        for path in paths
        if len(path.parts) == len(first_path.parts) and path.name == first_path.name
    ]
    index.claim(matching_paths)
    for path in matching_paths[1:]:
        if read_classes(path) != classes:
            cause = f"its classes are not those of {first_path}. Put one classes.txt in the root."
            raise DataError(cause, kind="bad line", where=path)
    return classes


def _find_class_files(index: FileIndex, mask_paths: np.ndarray) -> list[Path]:
    """Return the class files in the folders from the root down to the masks, highest first."""
    ancestors = {Path(path).parent for path in mask_paths}
    ancestors |= {parent for folder in ancestors for parent in folder.parents}
    folders = {index.root, *(folder for folder in ancestors if folder.is_relative_to(index.root))}
    paths = [
        folder / name
        for folder in sorted(folders)
        for name in CLASS_FILES
        if name in index.list_folder(folder).others
    ]
    return sorted(paths, key=lambda path: len(path.parts))


def _add_counts_and_tiles(table: Examples, levels: MaskLevels, ids: MaskIds) -> Examples:
    """Return a row for each whole image and each tile of a scene, with its pixels of each class."""
    rows = levels.parts[:, 0]
    corners = levels.parts[:, 1:]  # top and left, which are -1 for a whole image
    parts, part_levels, pixel_counts = levels.part_counts.T
    classes = ids.map_levels(part_levels)
    is_class = classes != ids.fill
    counts = np.zeros((len(rows), len(ids.names)), np.uint32)
    np.add.at(
        counts, (parts[is_class], classes[is_class]), pixel_counts[is_class].astype(np.uint32)
    )

    if (corners >= 0).any():
        names = to_object_array(
            [
                name if top < 0 else f"{name}{TILE_MARK}{left}y{top}"
                for name, (top, left) in zip(table.names[rows], corners.tolist(), strict=True)
            ]
        )
        tile_count = np.sum(corners[:, 0] >= 0)
        layout = f"{table.layout}, with {tile_count:,} tiles of very large scenes"
        table = replace(table.take(rows), layout=layout, names=names, corners=corners)
        table = table.with_columns(path=to_utf8_column(names))

    assert isinstance(table.annotations, MaskColumn)
    return replace(table, annotations=replace(table.annotations, ids=ids, counts=counts))
