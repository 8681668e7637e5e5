"""Outputs with a value for each pixel: images and masks."""

import math
import tempfile
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pipelines.core import Batch, FieldSpec, Kind, UserError
from pipelines.core.arrays import Array
from pipelines.core.fields.mask import PALETTE, Mask, with_palette
from pipelines.core.geometry import Method
from pipelines.core.scenes import Pixels, Scene, Window, tiles_of
from pipelines.core.settings import PredictOptions
from pipelines.core.terminal import tracked
from pipelines.io import cache_folder
from pipelines.io.place import Place
from pipelines.io.tiff import Tiff
from pipelines.output_types.base import AGREEING, InputImage, OutputType, ServeImage
from pipelines.output_types.mask_submission import MaskSubmission
from pipelines.output_types.submission import Submission, SubmissionRequest


class Images(OutputType):
    """`image` is [height, width, channels]: uint8, or a raster's float32 values."""

    def cells_of(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        is_map = len(value.shape) == 3
        # A PNG can hold no floats, no scene and no place on the map.
        if isinstance(value, Scene) or (is_map and (value.dtype.kind == "f" or image.place)):
            return {name: Tiff(value, _place_of(value, image))}
        return super().cells_of(name, value, image, options)

    def merge_tiles(self, serve: ServeImage, image: Pixels, side: int, margin: int) -> Batch:
        """Cut off each tile's margin. A scene's outputs are scenes too, which lie on the disk."""
        merged: Batch = {}
        is_scene = isinstance(image, Scene)
        tiles = list(tiles_of(image.shape, margin, side))
        for tile in tracked(tiles, "Going through the tiles", len(tiles)) if is_scene else tiles:
            pixels = image[tile.outer]
            for name, output in serve(pixels).items():
                scale = len(output) // len(pixels)
                if name not in merged:
                    shape = image.shape[0] * scale, image.shape[1] * scale, output.shape[2]
                    merged[name] = (_OnDisk if is_scene else np.empty)(shape, output.dtype)
                merged[name][_scaled(tile.core, scale)] = output[_scaled(tile.inner, scale)]
        if is_scene:
            return {name: Scene(array.shape, array.__getitem__) for name, array in merged.items()}
        return merged


class Masks(Images):
    """`mask` is uint8 [height, width, 1] class indices. `probabilities` has a band for each."""

    can_draw = True
    resize_methods: ClassVar[Mapping[str, Method]] = {
        "mask": "nearest",
        "probabilities": "antialias",
    }

    def cells_of(
        self, name: str, value: Array, image: InputImage, options: PredictOptions
    ) -> Batch:
        if name != "mask":
            return super().cells_of(name, value, image, options)
        if image.place is None and not isinstance(value, Scene):
            return {name: with_palette(value)}
        nodata = self._spec.fill if self.schema.raster and "mask" in self.schema.fields else None
        return {name: Tiff(value, _place_of(value, image), nodata, PALETTE)}

    def submission(self, request: SubmissionRequest) -> Submission:
        return MaskSubmission(request, self)

    def draw(self, colour: Pixels, outputs: Batch) -> Pixels:
        field, mask = Mask("mask", self._spec), outputs["mask"]
        if isinstance(colour, Scene):
            return Scene(colour.shape, lambda window: field.over(colour[window], mask[window]))
        return field.over(colour, mask)

    def agree(self, name: str, exported: np.ndarray, expected: np.ndarray) -> bool:
        if name == "mask" and exported.shape == expected.shape:  # The next index is another class.
            return bool(np.mean(exported == expected) >= AGREEING)
        return super().agree(name, exported, expected)

    @property
    def _spec(self) -> FieldSpec:
        return self.schema.fields.get("mask", FieldSpec(Kind.MASK, fill=255))


def _place_of(output: Pixels, image: InputImage) -> Place | None:
    """Return the place of an output, which covers the same ground as its input at any size."""
    if not image.place:
        return None
    return image.place.resized((image.size[0], image.size[1]), (output.shape[0], output.shape[1]))


def _scaled(window: Window, scale: int) -> tuple[slice, ...]:
    return tuple(slice(span.start * scale, span.stop * scale) for span in window)


class _OnDisk:
    """Mapped anew each time, as the pages that a map has touched count as the process's memory."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        if (size := math.prod(shape) * dtype.itemsize) > cache_folder.free_bytes():
            told = f"This answer needs {size / 1e9:.1f} GB in {cache_folder.cache_dir()}."
            raise UserError(f"{told} {cache_folder.MAKE_ROOM}")
        self.file = tempfile.TemporaryFile(dir=cache_folder.cache_dir())  # noqa: SIM115
        self.file.truncate(size)

    def __getitem__(self, window: Any) -> np.ndarray:
        return np.array(np.memmap(self.file, self.dtype, "r", shape=self.shape)[window])

    def __setitem__(self, window: Any, values: np.ndarray) -> None:
        np.memmap(self.file, self.dtype, "r+", shape=self.shape)[window] = values

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()
