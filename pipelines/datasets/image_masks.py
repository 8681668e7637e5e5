"""Images with masks of ids, from files, run lengths or polygons. A vast scene is cut in tiles."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt

from pipelines.core import DataError, Example, FieldSpec, Kind, caught
from pipelines.core.scenes import MARGIN, VAST, Scene, Window, tile_at
from pipelines.datasets.annotations.mask_ids import MaskIds, fill_for, mask_ids, thresholded
from pipelines.datasets.annotations.mask_levels import Levels, levels_of
from pipelines.datasets.base import Fields, Level, PatchDataset, Side, as_size
from pipelines.datasets.boxes import masks as polygons
from pipelines.datasets.boxes.reading import AnnotatedImages
from pipelines.datasets.examples import Examples, text_column, texts
from pipelines.datasets.layouts.mask_files import MASK_ENDINGS, MASK_WORDS, mask_files
from pipelines.datasets.layouts.mask_table import listed_masks, mask_tables, require_columns
from pipelines.datasets.layouts.pairs import Half, of_pairs
from pipelines.datasets.load_steps import LoadStep, ResizeKeepingAspect
from pipelines.io import run_lengths
from pipelines.io.decoding import File, Opened
from pipelines.io.folders import walk
from pipelines.io.images import MAX_PIXELS, upright
from pipelines.io.mask_classes import CLASS_FILES, read_classes
from pipelines.io.masks import WHITE, Colour, Mask, MaskReader
from pipelines.io.stored import Stored


@dataclass(frozen=True, kw_only=True)
class ImageMasks(PatchDataset, AnnotatedImages):
    size: Side = 128
    image_dir: Path | list[Path] | None = None
    mask_dir: Path | None = None
    run_order: Literal["columns", "rows"] | None = None
    mask_suffix: str | None = None
    mask_table: Path | None = None
    mask_values: Literal["indices", "colours"] | None = None
    ignore_index: int | None = None
    mask_threshold: Level | None = None
    shorter_side: PositiveInt | None = None
    # This is no setting. A tile's margin lets patches cross its edges, or is seen and not scored.
    margin_for: Literal["patches", "scoring"] | None = None

    @property
    def fields(self) -> Fields:
        mask = FieldSpec(Kind.MASK, dtype="int32", fill=fill_for(self.ignore_index))
        return {"image": Kind.INPUT, "mask": mask, "path": Kind.TEXT}

    @property
    def image_dirs(self) -> list[Path]:
        given = self.image_dir or []
        return given if isinstance(given, list) else [given]

    def preprocessing(self) -> list[LoadStep]:
        side = self.shorter_side
        return [ResizeKeepingAspect("shorter", side, self.resizing, MAX_PIXELS)] if side else []

    def list_examples(self, root: Path) -> Examples:
        masks = Half("mask", MASK_WORDS, self.mask_dir, self.mask_suffix, MASK_ENDINGS)
        has_files = (
            self.mask_dir or self.mask_suffix or self.image_dirs[1:] or masks.candidates(root)
        )
        if (self.mask_table or not has_files) and (tables := mask_tables(root, self.mask_table)):
            table = listed_masks(root, tables, next(iter(self.image_dirs), None))
            if not self.run_order:
                require_columns(table, self.decoder)
            return self._painted(table)
        is_due = self.format or self.annotations or not (has_files or _has_masks(root))
        if is_due and (read := self.annotated(root)):
            return self._painted(polygons.with_outlines(*read))
        return self._of_files(of_pairs(root, mask_files(root, self.image_dirs, masks)))

    def with_ids_of(self, table: Examples, field: str, trained: tuple[str, ...]) -> Examples:
        if not table.context:  # a subclass's own `read` made it
            return super().with_ids_of(table, field, trained)
        ours, theirs = table.context[0], table.context[0].as_in(trained)
        assert table.pixel_counts is not None
        counts = np.zeros((len(table), len(trained)), table.pixel_counts.dtype)
        for at, slot in {ours.slots[k]: theirs.slots[k] for k in ours.slots}.items():
            if at != ours.fill:
                counts[:, slot] += table.pixel_counts[:, at]
        return replace(table, context=(theirs, *table.context[1:]), pixel_counts=counts)

    def for_scenes(self, use: Literal["patches", "scoring"]) -> Self:
        return replace(self, margin_for=use)

    def encoded_image(self, examples: Examples, row: int) -> File:
        bands = [examples.path(row, part) for part in range(2, len(examples.files))]
        return (examples.path(row), *bands) if bands else examples.path(row)

    def load_example(self, examples: Examples, row: int) -> Example:
        ids, *reading = examples.context
        opened = self.decoder.open(self.encoded_image(examples, row))
        mask = self._mask(examples, row, MaskReader(self.decoder, *reading), opened)
        mask_file = Path(examples.path(row, int(examples.given is None)))
        if examples.corners is not None and examples.corners[row, 0] >= 0:
            image = self.decoder.lazily(opened)
            assert isinstance(image, Scene)
            if mask.levels.shape[:2] == image.shape[:2]:
                corner = examples.corners[row].tolist()
                return self._tile(image, opened, mask, corner, partial(ids.of, path=mask_file))
            raise _unequal(image, mask.levels, mask_file)
        pixels = self.decoder.decode(opened)
        # A mask with no turn of its own follows its image's, unless it fits only as it is.
        turn = mask.orientation or self.decoder.turn_of(opened)
        stored = ids.of(mask.within(), mask_file)
        for found in (upright(stored, turn), stored):
            if found.shape[:2] == pixels.shape[:2]:
                fit = self.decode_and_fit
                return {"image": fit(pixels), "mask": fit(self._known(found, opened), "mask")}
        raise _unequal(pixels, stored, mask_file)

    def _tile(
        self, image: Scene, opened: Opened, mask: Mask, corner: list[int], ids_of: Any
    ) -> dict[str, Any]:
        """The image is left unread, as a patch needs little of it."""
        margins = {"patches": max(as_size(self.size)) // 2, "scoring": MARGIN, None: 0}
        tile = tile_at(corner, image.shape, margins[self.margin_for])
        ids = found = self._known(ids_of(mask.within(tile.outer)), opened, tile.outer)
        if self.margin_for == "scoring":
            ids = np.full_like(found, fill_for(self.ignore_index))
            ids[tile.inner] = found[tile.inner]
        return {"image": image.part(tile.outer), "mask": ids}

    def _known(self, ids: np.ndarray, image: Opened, window: Window = np.s_[:, :]) -> np.ndarray:
        """Ignored where a picture has its no-data value. A raster carries that as NaN."""
        if self.raster is None and isinstance(image, Stored) and image.nodata is not None:
            colours = image.pixels[window][..., : image.form.bands - image.has_alpha]
            is_blank = (colours == image.nodata).all(axis=2, keepdims=True)
            is_blank = upright(is_blank, self.decoder.turn_of(image))
            ids = np.where(is_blank, fill_for(self.ignore_index), ids)
        return ids.astype("uint8", copy=False)

    def _painted(self, table: Examples) -> Examples:
        """Each row's `given` is its mask."""
        seen = self._levels(table, MaskReader(self.decoder, {}, "indices"))
        names, fill = table.classes["mask"], fill_for(self.ignore_index)
        ids = MaskIds(names, fill, {at: at for at in range(len(names))} | {WHITE: fill})
        return _in_tiles(replace(table, context=(ids, {}, "indices")), seen, ids)

    def _of_files(self, table: Examples) -> Examples:
        root = table.root
        named, colours = self._classes(
            root, [root / name for own in table.files[1:2] for name in own]
        )
        values: Any = "brightness" if self.mask_threshold else self.mask_values or "indices"
        seen = self._levels(table, read := MaskReader(self.decoder, colours, values))
        greys = [(level,) * 3 for level in seen.pixels]
        are_colours = greys and colours.keys() >= {*greys} and max(seen.pixels) >= len(colours)
        if are_colours and values == "indices":
            seen = self._levels(table, read := read._replace(values="colours"))
        if seen.palette_doubt and not self.mask_values:
            raise DataError(seen.palette_doubt[0], kind="unknown id", where=seen.palette_doubt[1])
        if self.mask_threshold:
            ids = thresholded(seen, named, fill_for(self.ignore_index), self.mask_threshold)
        else:
            ids = mask_ids(seen, named, self.ignore_index, root)
        table = replace(
            table, classes={"mask": tuple(ids.names)}, context=(ids, colours, read.values)
        )
        return _in_tiles(table, seen, ids)

    def _levels(self, table: Examples, read: MaskReader) -> Levels:
        def mask_of(row: int) -> tuple[Mask, bool]:
            mask = self._mask(table, row, read)
            if self.preprocessing() or np.prod(mask.levels.shape) <= VAST:
                return mask, False
            opened = caught(self.decoder.open, self.encoded_image(table, row))
            return mask, isinstance(opened, Stored) and opened.is_scene and mask.orientation < 2

        return levels_of(table, mask_of, read.colours, [read[1:], self.preprocessing(), self.exif])

    def _mask(
        self, table: Examples, row: int, read: MaskReader, image: Opened | None = None
    ) -> Mask:
        if table.given is None:
            is_tile = table.corners is not None and table.corners[row, 0] >= 0
            return (read.by_window if is_tile else read)(Path(table.path(row, 1)))
        sides = self.decoder.sides_of(image or self.decoder.open(table.path(row)))
        if table.given[row].startswith(polygons.TAG):
            return Mask(polygons.painted(table.given[row], *sides), orientation=1)
        runs = np.frombuffer(table.given[row], np.int64).reshape(-1, 3)
        return Mask(run_lengths.painted(runs, *sides, self.run_order == "rows"), orientation=1)

    def _classes(self, root: Path, masks: list[Path]) -> tuple[dict[int, str], dict[Colour, int]]:
        """From the root, or else from the masks' folders. An export has a file in each split."""
        above = (
            each for folder in {path.parent for path in masks} for each in (folder / "_").parents
        )
        folders = sorted({root, *(each for each in above if each.is_relative_to(root))})
        paths = [folder / name for folder in folders for name in CLASS_FILES]
        paths = sorted(filter(Path.is_file, paths), key=lambda path: len(path.parts))
        named, colours = read_classes(paths[0]) if paths else ({}, {})
        for other in paths[1:]:
            is_twin = (len(other.parts), other.name) == (len(paths[0].parts), paths[0].name)
            if is_twin and read_classes(other) != (named, colours):
                cause = f"its classes are not those of {paths[0]}. Put one classes.txt in the root."
                raise DataError(cause, kind="bad line", where=other)
        return {at: str(at) for at in range(self.num_classes or 0)} | named, colours


class Satellite(ImageMasks):
    """The same, with a built-in sample of GeoTIFFs."""


def _has_masks(root: Path) -> bool:
    """Whether half of its images or so are named as masks are, in any of their layouts."""
    images = [name for name, is_image in walk(root) if is_image]
    return 0.2 * len(images) < sum(map(bool, map(MASK_WORDS.search, images))) < 0.9 * len(images)


def _in_tiles(table: Examples, seen: Levels, ids: MaskIds) -> Examples:
    """With a row for each tile of a scene, and each row's pixels of each class."""
    rows, corners = seen.parts[:, 0], seen.parts[:, 1:]
    parts, levels, pixels = seen.counts.T
    counts = np.zeros((len(rows), len(ids.names)), np.uint32)
    is_class = (slots := ids.slots_of(levels)) != ids.fill
    np.add.at(counts, (parts[is_class], slots[is_class]), pixels[is_class].astype(np.uint32))
    if (corners < 0).all():
        return replace(table, pixel_counts=counts)
    places = zip(table.names[rows], corners.tolist(), strict=True)
    names = texts([name if y < 0 else f"{name}@x{x}y{y}" for name, (y, x) in places])
    table = replace(table.take(rows), names=names, corners=corners, pixel_counts=counts)
    layout = f"{table.layout}, with {np.sum(corners[:, 0] >= 0):,} tiles of vast scenes"
    return replace(table, layout=layout).with_columns(path=text_column(names))


def _unequal(image: Any, mask: Any, mask_file: Path) -> DataError:
    ours, theirs = (f"{each.shape[1]}x{each.shape[0]}" for each in (image, mask))
    return DataError(f"it is {ours} and {mask_file} is {theirs}.", kind="unequal pair")
