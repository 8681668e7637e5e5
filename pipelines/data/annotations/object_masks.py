"""Turning mask files and a table's run lengths into the outlines that annotation formats give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipelines.core import DataError, UserError, catch_data_error, parallel
from pipelines.data.annotations.masks import MaskFiles, MaskImage, MaskRunLengths
from pipelines.data.examples import Examples, to_object_array
from pipelines.data.formats.base import AnnotatedImage, Shape
from pipelines.data.formats.packed import PackedImage, PackedShapes, pack_annotations
from pipelines.io import cache_folder, outlines, run_lengths, storage
from pipelines.io.decoding import Decoder, iterate_image_stamps
from pipelines.standalone.reading import apply_orientation

CACHE_VERSION = 1
CACHE_FILE = "objects.npz"
OBJECT_CLASS = "object"  # Mask files do not say what their objects are.
# Masks whose numbers have more separate regions than this, on average, may be masks of classes.
MAX_REGIONS_PER_NUMBER = 2
PROBED_MASK_COUNT = 16

PackedObjects = tuple[list[PackedImage], PackedShapes]


@dataclass(frozen=True)
class ObjectMaskReader:
    """Reads every row's objects once, and caches them. A row that fails keeps its error."""

    examples: Examples
    decoder: Decoder
    mask_values: Literal["indices", "colours"] | None = None

    def read_numbered_masks(self, objects: Literal["numbers", "regions"] | None) -> PackedObjects:
        """Read each row's second file, in which an object is a number, or a region of one."""
        from skimage.measure import label, regionprops

        table = self.examples
        paths = [table.get_path(row, 1) if file else "" for row, file in enumerate(table.files[1])]
        if not objects:
            self._reject_masks_of_classes(paths)

        def read_shapes(row: int) -> Iterator[Shape]:
            """Yield a shape for each object, and a crowd for the pixels that have no value."""
            levels = self._read_numbers(row, paths[row])
            if objects == "regions":
                numbers = label(levels.clip(0), connectivity=2)
            else:  # Numbers may be in the millions, so they are first replaced by their ranks.
                numbers = np.searchsorted(np.union1d(levels.clip(0), [0]), levels)
            for region in regionprops(numbers):
                top, left, _, _ = region.bbox
                yield _to_shape(OBJECT_CLASS, region.image, top, left, levels.shape)
            if levels.min() < 0:
                yield _to_shape(OBJECT_CLASS, levels < 0, 0, 0, levels.shape)._replace(
                    is_crowd=True
                )

        return self._read_all(read_shapes, paths, [objects])

    def read_object_files(self, files_by_image: Mapping[str, Sequence[str]]) -> PackedObjects:
        """Read each row's mask files, in each of which one object is bright."""
        names = self.examples.names

        def read_shapes(row: int) -> Iterator[Shape]:
            """Yield a shape for each file that is not blank."""
            for path in files_by_image[names[row]]:
                levels = self._read_levels(row, path, "brightness")[0]
                if levels.max() > 0:
                    yield _to_shape(OBJECT_CLASS, levels > levels.max() / 2, 0, 0, levels.shape)

        paths = [path for name in names for path in files_by_image[name]]
        return self._read_all(read_shapes, paths, [])

    def read_run_lengths(self) -> PackedObjects:
        """Read each row's runs, which have a further column that numbers their objects."""
        column = self.examples.annotations
        assert isinstance(column, MaskRunLengths)
        names = [
            OBJECT_CLASS if name == "foreground" else name for name in self.examples.classes["mask"]
        ]

        def read_shapes(row: int) -> Iterator[Shape]:
            """Yield a shape for each row of the table that has runs in this image."""
            runs = column.values[row]
            size = self.decoder.read_size(self.decoder.open(self.examples.get_input_file(row)))
            for number in np.unique(runs[:, run_lengths.OBJECT]):
                own_runs = runs[runs[:, run_lengths.OBJECT] == number]
                patch, top, left = run_lengths.paint_patch(own_runs, *size, column.by_rows)
                if patch.size:
                    yield _to_shape(names[own_runs[0, run_lengths.LEVEL]], patch, top, left, size)

        contents = map(column.compute_fingerprint, range(len(self.examples)))
        return self._read_all(read_shapes, [], [column.by_rows, names, *contents])

    def _read_all(
        self,
        read_shapes: Callable[[int], Iterator[Shape]],
        mask_paths: Sequence[str],
        contents: Sequence[object],
    ) -> PackedObjects:
        """Return every row's shapes, from the cache unless a file or `contents` has changed."""
        table = self.examples
        rows = range(len(table))

        def read_image(row: int) -> AnnotatedImage:
            """Return a row's shapes, or its error."""
            image = AnnotatedImage(table.names[row], table.get_location(row))
            shapes = catch_data_error(lambda row: list(read_shapes(row)), row)
            if isinstance(shapes, DataError):
                return replace(image, errors=[shapes])
            return replace(image, shapes=shapes)

        def save(folder: Path) -> None:
            """Read all the rows, and write them to a cache folder."""
            annotated = parallel.map_with_progress(read_image, rows, "Reading masks")
            images, shapes = pack_annotations(annotated, keep_outlines=True)
            shapes.save(folder / CACHE_FILE, list(map(_to_json, images)))

        paths = [*map(table.get_path, rows), *filter(None, mask_paths)]
        settings = self.mask_values, replace(self.decoder, raster=None)
        key = storage.compute_digest(
            ["objects", CACHE_VERSION, settings, *contents, *iterate_image_stamps(paths)]
        )
        folder = cache_folder.get_or_build_entry("indexes", key, save)
        shapes, entries = PackedShapes.load(folder / CACHE_FILE)
        return list(map(_from_json, entries)), shapes

    def _read_numbers(self, row: int, path: str) -> np.ndarray:
        """Return a mask's [height, width] object numbers, or raise a `DataError` if it is lossy."""
        levels, is_lossy = self._read_levels(row, path, self.mask_values or "indices")
        if is_lossy:
            cause = (
                "it is a JPEG, which changes the objects' numbers. Export it as a PNG or a TIFF."
            )
            raise DataError(cause, kind="unknown id", where=path)
        return levels

    def _read_levels(
        self, row: int, path: str, reading: Literal["indices", "colours", "brightness"]
    ) -> tuple[np.ndarray, bool]:
        """Return a mask's [height, width] levels on its upright image, and whether it is lossy."""
        opened = self.decoder.open(self.examples.get_input_file(row))
        size = self.decoder.read_size(opened)
        image = MaskImage(self.examples.get_path(row), opened)
        mask = MaskFiles(to_object_array([path]), {}, reading).read(0, self.decoder, image, False)

        # A mask with no EXIF orientation follows its image's, unless it fits only as it is stored.
        stored = np.asarray(mask.levels)
        orientation = mask.orientation or self.decoder.read_orientation(opened)
        for levels in (apply_orientation(stored, orientation), stored):
            if levels.shape[:2] == size:
                return levels[..., 0], mask.is_lossy
        cause = (
            f"it is {size[1]}x{size[0]} and {path} is {stored.shape[1]}x{stored.shape[0]}. A mask "
            "must have its image's size."
        )
        raise DataError(cause, kind="unequal pair", where=image.path)

    def _reject_masks_of_classes(self, paths: Sequence[str]) -> None:
        """Raise a `UserError` if the numbers of a few masks are in too many places for objects."""
        from skimage.measure import label

        number_count = region_count = 0
        are_all_white = True
        for row in range(0, len(paths), len(paths) // PROBED_MASK_COUNT + 1):
            levels = catch_data_error(lambda row: self._read_numbers(row, paths[row]).clip(0), row)
            if not isinstance(levels, DataError):
                numbers = np.setdiff1d(levels, [0])
                number_count += len(numbers)
                region_count += label(levels, connectivity=2).max()
                are_all_white &= set(numbers) <= {255, 65535}

        if region_count > number_count * (1 if are_all_white else MAX_REGIONS_PER_NUMBER):
            raise UserError(
                f"The masks in {self.examples.root} may not number their objects: in some of them, "
                f"{number_count:,} value(s) cover {region_count:,} separate regions. If each "
                "region is an object, set dataset.objects=regions. If each value is one object in "
                "several parts, set dataset.objects=numbers. For classes, use dataset=image_masks."
            )


def _to_json(image: PackedImage) -> PackedImage:
    """Return an image with each of its errors as a list of texts."""
    errors: list[Any] = [[error.cause, error.kind, error.where] for error in image.errors]
    return image._replace(errors=errors)


def _from_json(values: list[Any]) -> PackedImage:
    """Return the image that `_to_json` stored."""
    errors = [DataError(cause, kind=kind, where=where) for cause, kind, where in values[-1]]
    return PackedImage._make([*values[:-1], errors])


def _to_shape(label: str, patch: np.ndarray, top: int, left: int, size: Sequence[int]) -> Shape:
    """Return the shape of a boolean patch at this place in an image of this height and width."""
    rle = outlines.encode_patch(patch, top, left, *size)
    return Shape(label, outlines.compute_rle_box(rle), outline=rle)
