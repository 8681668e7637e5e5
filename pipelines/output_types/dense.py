"""The output types that have a value for each pixel: images and segmentation masks."""

import math
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from pipelines.core import Batch, FieldSpec, Kind, UserError
from pipelines.core.arrays import Array
from pipelines.core.fields.mask import VOC_PALETTE, MaskField, to_palette_image
from pipelines.core.geometry import Method
from pipelines.core.scenes import Pixels, Scene, SceneTile, Window, iterate_tiles
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import track_progress
from pipelines.io import cache_folder
from pipelines.io.georeference import Georeference
from pipelines.io.tiff import TiffImage
from pipelines.output_types.base import MIN_MATCHING_FRACTION, InputImage, OutputType, ServeImageFn
from pipelines.output_types.mask_submission import MaskSubmission
from pipelines.output_types.submission import Submission, SubmissionRequest


class ImagesOutput(OutputType):
    """A predicted image. `image` is [height, width, channels]: uint8, or float32 for a raster."""

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells, with a TIFF for any image that a PNG cannot hold.

        A PNG can hold no scene, no floats and no georeference. An overlay is only for looking at,
        so it stays a PNG and drops the georeference.
        """
        is_image = len(value.shape) == 3
        keeps_georeference = bool(image.georeference) and name != "overlay"
        needs_tiff = isinstance(value, Scene) or (
            is_image and (value.dtype.kind == "f" or keeps_georeference)
        )
        if needs_tiff:
            return {name: TiffImage(value, _compute_georeference(value, image))}
        return super().build_cells(name, value, image, options)

    def merge_tiles(self, serve: ServeImageFn, image: Pixels, tile_size: int, margin: int) -> Batch:
        """Predict an image tile by tile, and join the tiles' outputs without their margins.

        The outputs for a scene are scenes too, which are stored in temporary files.
        """
        is_scene = isinstance(image, Scene)
        allocate = _DiskArray if is_scene else np.empty
        all_tiles = list(iterate_tiles(image.shape, margin, tile_size))
        tiles: Iterable[SceneTile] = all_tiles
        if is_scene:
            tiles = track_progress(all_tiles, "Going through the tiles", len(all_tiles))

        merged: Batch = {}
        for tile in tiles:
            pixels = image[tile.outer]
            for name, output in serve(pixels).items():
                scale = len(output) // len(pixels)
                if name not in merged:
                    shape = image.shape[0] * scale, image.shape[1] * scale, output.shape[2]
                    merged[name] = allocate(shape, output.dtype)
                without_margin = output[_scale_window(tile.inner, scale)]
                merged[name][_scale_window(tile.core, scale)] = without_margin

        if is_scene:
            return {name: Scene(array.shape, array.__getitem__) for name, array in merged.items()}
        return merged


class MasksOutput(ImagesOutput):
    """A predicted segmentation mask.

    `mask` is [height, width, 1] and holds uint8 class indices. `probabilities`, if the task returns
    it, is [height, width, classes].
    """

    can_draw = True
    resize_methods: ClassVar[Mapping[str, Method]] = {
        "mask": "nearest",
        "probabilities": "antialias",
    }

    def build_cells(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        """Return one output's cells. A mask becomes a PNG or a TIFF with a colour palette."""
        if name != "mask":
            return super().build_cells(name, value, image, options)
        if image.georeference is None and not isinstance(value, Scene):
            return {name: to_palette_image(value)}

        nodata = None
        if self.schema.raster and "mask" in self.schema.fields:
            nodata = self._mask_spec.fill
        return {name: TiffImage(value, _compute_georeference(value, image), nodata, VOC_PALETTE)}

    def build_submission(self, request: SubmissionRequest) -> Submission:
        """Return the writer of a competition submission with run-length masks."""
        return MaskSubmission(request, self)

    def draw(self, rgb_image: Pixels, outputs: Batch) -> Pixels:
        """Return the image with the predicted mask drawn over it."""
        field = MaskField("mask", self._mask_spec)
        mask = outputs["mask"]
        if isinstance(rgb_image, Scene):
            return Scene(
                rgb_image.shape, lambda window: field.draw_overlay(rgb_image[window], mask[window])
            )
        return field.draw_overlay(rgb_image, mask)

    def is_close(self, name: str, exported: np.ndarray, expected: np.ndarray) -> bool:
        """Return whether an export's output matches the run's, for a mask in nearly all pixels."""
        # Unlike a pixel's level, a class index that is off by 1 is a different prediction.
        if name == "mask" and exported.shape == expected.shape:
            return bool(np.mean(exported == expected) >= MIN_MATCHING_FRACTION)
        return super().is_close(name, exported, expected)

    @property
    def _mask_spec(self) -> FieldSpec:
        """The spec of the data's `mask` field, or a default one if the data has no such field."""
        return self.schema.fields.get("mask", FieldSpec(Kind.MASK, fill=255))


def _compute_georeference(output: Pixels, image: InputImage) -> Georeference | None:
    """Return the georeference of an output, which covers its input's ground area at any size."""
    if not image.georeference:
        return None
    input_size = image.size[0], image.size[1]
    output_size = output.shape[0], output.shape[1]
    return image.georeference.rescale(input_size, output_size)


def _scale_window(window: Window, scale: int) -> tuple[slice, ...]:
    """Return the same window in an image that is `scale` times as large."""
    return tuple(slice(span.start * scale, span.stop * scale) for span in window)


class _DiskArray:
    """An array in a temporary file in the cache folder, which is read and written by window.

    The file is memory-mapped again for each access, because the pages that a mapping has touched
    count as the process's memory.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        """Create the file, or raise UserError if the disk has too little free space."""
        self.shape = shape
        self.dtype = dtype
        byte_count = math.prod(shape) * dtype.itemsize
        if byte_count > cache_folder.get_free_bytes():
            raise UserError(
                f"This prediction needs {byte_count / 1e9:.1f} GB of disk space in "
                f"{cache_folder.get_cache_dir()}. {cache_folder.FREE_SPACE_HINT}"
            )

        self.file = tempfile.TemporaryFile(dir=cache_folder.get_cache_dir())  # noqa: SIM115
        self.file.truncate(byte_count)

    def __getitem__(self, window: Any) -> np.ndarray:
        """Read one window of the array from the file."""
        return np.array(np.memmap(self.file, self.dtype, "r", shape=self.shape)[window])

    def __setitem__(self, window: Any, values: np.ndarray) -> None:
        """Write one window of the array to the file."""
        np.memmap(self.file, self.dtype, "r+", shape=self.shape)[window] = values

    def __del__(self) -> None:
        """Close the temporary file, which deletes it."""
        if hasattr(self, "file"):  # There is no file if `__init__` raised an error.
            self.file.close()
