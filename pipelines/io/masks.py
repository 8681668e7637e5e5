"""Mask files as levels: the numbers that they hold, before those become classes."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from pipelines.core import DataError
from pipelines.core.scenes import Pixels, Scene, Window
from pipelines.io import cache_folder, storage
from pipelines.io.decoding import Decoder, stamps_of
from pipelines.io.deep_formats import open_npy
from pipelines.io.images import to_pillow
from pipelines.io.stored import Stored

Colour = tuple[int, int, int]
WHITE = 255
COLOURED = 1 << 24  # is added to a colour that serves as a level


class Mask(NamedTuple):
    levels: Pixels  # [height, width, 1], as stored; uint8 unless they need more
    orientation: int = 0  # where it has one of its own
    is_lossy: bool = False
    palette: Sequence[Colour] = ()  # where the levels are its indices

    def within(self, window: Window | None = None) -> "Mask":
        return self._replace(levels=np.asarray(self.levels[window] if window else self.levels))

    def counts(self) -> dict[int, int]:
        """The pixels of each level."""
        if (levels := np.asarray(self.levels)).dtype == np.uint8:
            counts = np.bincount(levels.ravel())
            return {level: int(counts[level]) for level in np.flatnonzero(counts).tolist()}
        return dict(np.transpose(np.unique(levels, return_counts=True)).tolist())


class MaskReader(NamedTuple):
    decoder: Decoder
    colours: Mapping[Colour, int]  # the ids that a table gives them
    values: Literal["indices", "colours", "brightness"]
    ignored: int | None = None  # a level that becomes -1, as a threshold would make it a class

    def __call__(self, path: Path) -> Mask:
        def read(image: Image.Image, turn: int) -> Mask:
            # Saving a GIF renumbers its palette, so only its colours mean anything.
            is_indexed = image.mode == "P" and image.format != "GIF" and self.values == "indices"
            levels = self._with_ignored(np.asarray(image) if is_indexed else self._levels(image))
            flat = ((image.getpalette() or []) + [0] * 768)[: 768 * is_indexed]
            palette = list(zip(flat[::3], flat[1::3], flat[2::3], strict=True))
            return Mask(levels, turn * (turn > 1), image.format in ("JPEG", "MPO"), palette)

        try:
            stored = self.decoder.in_place(path)
            if not (
                stored and stored.is_scene and stored.form.bands == 1 and self.values == "indices"
            ):
                opened = self.decoder.open(path)
                if isinstance(opened, bytes):
                    return self.decoder.with_pillow(opened, read)
                stored = opened
            pixels, turn = stored.pixels, self.decoder.turn_of(stored)
            levels = Scene((*pixels.shape[:2], 1), functools.partial(self._read_levels, stored))
            mask = Mask(levels, turn * (turn > 1))
            if stored.is_scene:
                return mask
            self.decoder.require_size(*pixels.shape[:2])
            return mask.within()
        except DataError as fault:
            raise fault.at(path) from fault.__cause__

    def by_window(self, path: Path) -> Mask:
        """A scene's mask in a format that has no windows is read from a copy in the cache."""
        if (
            (stored := self.decoder.in_place(path))
            and stored.is_scene
            and isinstance((mask := self(path)).levels, Scene)
        ):
            return mask
        key = storage.digest(["mask", self[1:], stamps_of(path)])
        folder = cache_folder.cached(
            "indexes", key, lambda new: np.save(new / "a", self(path).levels)
        )
        return Mask(open_npy(folder / "a.npy").pixels)

    def _read_levels(self, stored: Stored, window: Window) -> np.ndarray:
        """Return a window's levels, with -1 where it has no data.

        A no-data value of 0 or 255 stays a level: tools mark the background, or the white, so.
        """
        pixels = stored.pixels[window]
        could_be_class = stored.nodata in (0, WHITE)
        if stored.valid is None or could_be_class or stored.has_alpha:
            return self._of_pixels(pixels, stored)
        valid = stored.valid[window].any(axis=2, keepdims=True)
        levels = self._of_pixels(np.where(valid, pixels, pixels.dtype.type(0)), stored)
        return _narrowed(np.where(valid, levels, np.int32(-1))[..., 0])

    def _of_pixels(self, pixels: np.ndarray, stored: Stored) -> np.ndarray:
        if pixels.dtype == np.uint16 and pixels.shape[2] > 1:
            pixels = (pixels >> 8 if pixels.max() > WHITE else pixels).astype(np.uint8)
        if pixels.dtype == np.uint8 and pixels.shape[2] <= 4:
            return self._with_ignored(self._levels(to_pillow(pixels)))
        if pixels.shape[2] > 1:
            raise DataError(f"it has {stored.form}. Save its ids as one band.", kind="unknown id")
        if pixels.dtype == bool:
            return pixels * np.uint8(WHITE)
        values = pixels[..., 0].astype(float)
        values[np.isnan(values) | (values == self.ignored)] = -1
        if (values % 1).any():
            raise DataError("it has fractions, and ids are whole numbers.", kind="unknown id")
        if self.values == "brightness":
            # Only a mask that comes near 16-bit white is scaled, and no level becomes black by it.
            is_deep = values.max() >= 1 << 15
            values = np.where(
                values > 0, np.clip(values // 256 if is_deep else values, 1, WHITE), values
            )
        return _narrowed(values.astype(np.int32))

    def _with_ignored(self, levels: np.ndarray) -> np.ndarray:
        if self.ignored is not None:
            levels = np.where(levels == self.ignored, np.int32(-1), levels)
        return _narrowed(levels)

    def _levels(self, image: Image.Image) -> np.ndarray:
        if image.mode in ("1", "L") and not (self.colours and self.values == "colours"):
            return np.asarray(image.convert("L"))
        rgba = np.asarray(image.convert("RGBA"))
        rgb, alpha = rgba[..., :3], rgba[..., 3]
        is_cut_out = alpha.min() < WHITE and (rgb == rgb[0, 0]).all()
        if is_cut_out and not self.colours:
            return alpha
        if self.values == "brightness":  # The darkest colour is still no black.
            return np.maximum(np.asarray(image.convert("L")), rgb.any(axis=2))
        return self._of(rgb)

    def _of(self, pixels: np.ndarray) -> np.ndarray:
        is_grey, packed = (pixels == pixels[..., :1]).all(axis=2), pixels @ [1 << 16, 1 << 8, 1]
        if not self.colours and (self.values == "colours" or is_grey.all()):
            return np.where(is_grey, pixels[..., 0], packed + COLOURED)
        packed, places = np.unique(packed, return_inverse=True)
        found = [(each >> 16, each >> 8 & 255, each & 255) for each in packed.tolist()]
        if odd := [each for each in found if each not in self.colours]:
            cause = f"{len(odd):,} of its colours, such as {odd[-1]}, are no class's."
            mend = "Give each as a line `NAME RED GREEN BLUE` in classes.txt"
            mend += "." if self.colours else ", or set dataset.mask_values=colours."
            raise DataError(f"{cause} {mend}", kind="unknown id")
        return np.array([self.colours[each] for each in found])[places].reshape(pixels.shape[:2])


def _narrowed(levels: np.ndarray) -> np.ndarray:
    fits = 0 <= levels.min() <= levels.max() <= WHITE
    return (levels.astype(np.uint8, copy=False) if fits else levels)[..., None]
