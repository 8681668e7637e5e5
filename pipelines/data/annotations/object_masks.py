"""Turning mask files and a table's run lengths into the outlines that annotation formats give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipelines.core import DataError, UserError, catch_data_error, parallel
from pipelines.core.arrays import make_spread_order
from pipelines.data.annotations.instances import OBJECT_CLASS
from pipelines.data.annotations.masks import MaskFiles, MaskImage, MaskRunLengths
from pipelines.data.examples import Examples, to_object_array
from pipelines.data.formats.base import AnnotatedImage, Shape
from pipelines.data.formats.packed import PackedImage, PackedShapes, pack_annotations
from pipelines.io import cache_folder, outlines, run_lengths, storage
from pipelines.io.decoding import Decoder, iterate_image_stamps
from pipelines.standalone.reading import apply_orientation

CACHE_VERSION = 2
CACHE_FILE = "objects.npz"
# Masks whose numbers have more separate regions than this, on average, may be masks of classes.
MAX_REGIONS_PER_NUMBER = 1.5
PROBED_MASK_COUNT = 16
WHITES = (255, 65535)
SOFT_EDGE_WIDTH = 3  # in pixels
VOC_VOID = 255  # Pascal VOC draws this around each object.
OBJECTS_REMEDY = (
    "If each region is an object, set dataset.objects=regions. If each value is one object in "
    "several parts, set dataset.objects=numbers. For classes, use dataset=image_masks."
)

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
            if not objects and _is_white_in_several_places(levels):
                cause = f"it is black and white, and does not number its objects. {OBJECTS_REMEDY}"
                raise DataError(cause, kind="unknown id", where=paths[row])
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
                levels, is_lossy = self._read_levels(row, path, "brightness")
                if not is_lossy and _has_several_levels(levels):
                    cause = (
                        "it has several levels, so it is not the mask of one object. For masks "
                        "that number their objects, set dataset.objects=numbers."
                    )
                    raise DataError(cause, kind="unknown id", where=path)
                if levels.max() > 0:
                    yield _to_shape(OBJECT_CLASS, levels > levels.max() / 2, 0, 0, levels.shape)

        paths = [path for name in names for path in files_by_image[name]]
        images, shapes = self._read_all(read_shapes, paths, [])
        boxes = [shapes.boxes[image.start : image.stop] for image in images]
        are_equal = [(rows == rows[0]).all() for rows in boxes if len(rows) > 1]
        if are_equal and all(are_equal):
            raise UserError(
                f"All the objects of an image in {self.examples.root} have the same box, so the "
                "masks seem to be dark on a bright background. Invert them."
            )
        return images, shapes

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
        if Path(path).parent.name == "SegmentationObject":
            return np.where(levels == VOC_VOID, np.int32(-1), levels)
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

        def read(row: int) -> np.ndarray:
            """Return a row's numbers, with no crowds."""
            return self._read_numbers(row, paths[row]).clip(0)

        results = (catch_data_error(read, row) for row in make_spread_order(len(paths)).tolist())
        masks = (item for item in results if not isinstance(item, DataError) and item.any())
        number_counts, region_counts, are_framed = [], [], []
        for levels in islice(masks, PROBED_MASK_COUNT):
            number_counts.append(len(np.setdiff1d(levels, [0])))
            region_counts.append(label(levels, connectivity=2).max())
            border = np.concatenate([levels[0], levels[-1], levels[:, 0], levels[:, -1]])
            has_frame = 2 * np.unique(border, return_counts=True)[1].max() > len(border)
            are_framed.append(levels.all() and has_frame and number_counts[-1] > 1)

        root = self.examples.root
        if are_framed and all(are_framed):
            raise UserError(
                f"The background of the masks in {root} does not seem to be 0, or black. Make it "
                "so or, if they have no background, set dataset.objects=numbers."
            )
        limit = MAX_REGIONS_PER_NUMBER if max(number_counts, default=0) > 1 else 1
        if sum(region_counts) > limit * sum(number_counts):
            raise UserError(
                f"The masks in {root} may not number their objects: in some of them, "
                f"{sum(number_counts):,} value(s) cover {sum(region_counts):,} separate regions. "
                f"{OBJECTS_REMEDY}"
            )


def _is_white_in_several_places(levels: np.ndarray) -> bool:
    """Return whether a mask is black and white, with several separate white regions."""
    from skimage.measure import label

    white = levels.max()
    if white not in WHITES or not np.isin(levels, (0, white)).all():
        return False
    return bool(label(levels, connectivity=2).max() > 1)


def _has_several_levels(levels: np.ndarray) -> bool:
    """Return whether a mask's lower levels are more than the soft edge of its brightest part."""
    from scipy.ndimage import binary_dilation

    is_lower = (levels > 0) & (levels < levels.max())
    if not is_lower.any():
        return False
    is_near = binary_dilation(levels > levels.max() / 2, iterations=SOFT_EDGE_WIDTH)
    return bool(levels.max() < WHITES[0] / 2 or (is_lower & ~is_near).any())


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
