"""Postprocessing for outputs that have a value for each pixel: restored images and masks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from pipelines.standalone.common import Arrays, UserError
from pipelines.standalone.model import Model, Prepared
from pipelines.standalone.preprocessing import Placement, resize
from pipelines.standalone.thresholds import Threshold
from pipelines.standalone.tiles import TILE_SIZE, SceneTile, Window, iterate_tiles


def _make_voc_palette() -> np.ndarray:
    """Return Pascal VOC's palette, as uint8 [256, 3].

    An id's bits go to red, green and blue in turn, and fill each channel from its top bit down.
    """
    bits = (np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3)) & 1
    return (bits * [[128], [64], [32]]).sum(axis=1).astype(np.uint8)


VOC_PALETTE = _make_voc_palette()  # for mask files


@dataclass(frozen=True, kw_only=True)
class DenseModel(Model):
    """A model that takes images of any size. A large one goes through the network in tiles."""

    # The outputs that are resized back to the original image's size, with the method for each.
    resize_methods: ClassVar[dict[str, str]] = {}

    # The pixels around a tile that make its result the same as the whole image's, or a function
    # that measures them. With 0, no margin is enough, and images are never split.
    tile_margin: int | Callable[[], int] = 0
    is_framed: bool = False  # Whether the outputs cover only a crop, and so keep its size.

    @property
    def takes_any_size(self) -> bool:
        """Whether an image of any size can be predicted, one window at a time."""
        return not self.is_framed

    def run_batch(self, images: Sequence[Prepared]) -> list[Arrays]:
        """Run the network on images of one size, in tiles if they are larger than two tiles."""
        height, width, _ = images[0].inputs["images"].shape
        if height * width > 2 * TILE_SIZE**2:
            margin = self.tile_margin() if callable(self.tile_margin) else self.tile_margin
            if margin:
                return [self._run_in_tiles(image, margin) for image in images]
        return super().run_batch(images)

    def to_original(self, outputs: Arrays, placement: Placement) -> Arrays:
        """Resize outputs such as a mask to the original image's size."""
        resized = dict(outputs)
        for name, method in self.resize_methods.items():
            if name in outputs and not self.is_framed:
                resized[name] = resize(outputs[name], placement.original_size, method)
        return resized

    def run_whole(self, image: Prepared) -> Arrays:
        """Run the network on one image or tile, however large it is."""
        return super().run_batch([image])[0]

    def _run_in_tiles(self, image: Prepared, margin: int) -> Arrays:
        """Return one image's outputs, joined from tiles that are not mostly margin."""

        def run_tile(pixels: np.ndarray) -> Arrays:
            """Return the outputs for one tile of the preprocessed image."""
            return self.run_whole(image._replace(inputs=image.inputs | {"images": pixels}))

        pixels = image.inputs["images"]
        tiles = iterate_tiles(pixels.shape, margin, max(TILE_SIZE, 2 * margin))
        return stitch_tiles(run_tile, pixels, tiles)


@dataclass(frozen=True, kw_only=True)
class Segmenter(DenseModel):
    """A model that gives a `mask` of class indices, as uint8 [height, width, 1]."""

    scores_name = "probabilities"
    resize_methods: ClassVar[dict[str, str]] = {"mask": "nearest", "probabilities": "antialias"}

    background: int | None = None  # the class of the pixels under the threshold
    ignored: int | None = None  # the index that marks a raster's missing pixels
    probabilities: bool = True  # whether to keep [height, width, classes] probabilities too

    @property
    def takes_threshold(self) -> bool:
        """Whether the network gives probabilities, and the background's class is known."""
        return super().takes_threshold and self.background is not None

    def check_options(self, threshold: Threshold | None, tile: int | None) -> None:
        """Raise UserError if the options do not suit a model of masks."""
        if isinstance(threshold, Mapping):
            raise UserError("A model of masks takes one threshold, for the whole foreground.")
        super().check_options(threshold, tile)

    def select(self, outputs: Arrays, threshold: Threshold | None) -> Arrays:
        """Return the mask. With a threshold, foreground is where its probability reaches that."""
        if threshold is not None:
            scores = outputs["probabilities"].copy()
            is_foreground = 1 - scores[..., self.background] >= threshold
            # A score outside 0 to 1 makes the background lose, or win, against every class.
            scores[..., self.background] = np.where(is_foreground, -1, 2)
            mask = scores.argmax(axis=2, keepdims=True).astype(np.uint8)
            is_missing = outputs["mask"] == self.ignored
            outputs = outputs | {"mask": np.where(is_missing, outputs["mask"], mask)}
        if self.probabilities:
            return outputs
        return {name: value for name, value in outputs.items() if name != "probabilities"}

    def to_picture(self, name: str, pixels: np.ndarray) -> Image.Image:
        """Return an output as a Pillow image. A mask gets a palette, so that people can see it."""
        return to_palette_image(pixels) if name == "mask" else super().to_picture(name, pixels)


def to_palette_image(ids: np.ndarray) -> Image.Image:
    """Convert a [height, width, 1] mask to a Pillow image that has Pascal VOC's palette."""
    image = Image.fromarray(ids[..., 0].astype(np.uint8, copy=False))
    image.putpalette(VOC_PALETTE.tobytes())
    return image


def stitch_tiles(
    run_tile: Callable[[np.ndarray], Arrays],
    image: Any,
    tiles: Iterable[SceneTile],
    allocate: Callable[..., Any] = np.empty,
) -> Arrays:
    """Run a function on each tile of an image, and join its outputs without the tiles' margins.

    An output may be a multiple of its tile's size. `allocate` makes each joined array.
    """
    joined: Arrays = {}
    for tile in tiles:
        pixels = image[tile.outer]
        for name, output in run_tile(pixels).items():
            scale = len(output) // len(pixels)
            if name not in joined:
                shape = image.shape[0] * scale, image.shape[1] * scale, output.shape[2]
                joined[name] = allocate(shape, output.dtype)
            joined[name][_scale_window(tile.core, scale)] = output[_scale_window(tile.inner, scale)]
    return joined


def _scale_window(window: Window, scale: int) -> tuple[slice, ...]:
    """Return the same window in an image that is `scale` times as large."""
    return tuple(slice(span.start * scale, span.stop * scale) for span in window)
