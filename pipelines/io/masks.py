"""Mask files as levels: the numbers that they hold, before those become classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from pipelines.core import DataError
from pipelines.io.images import Decoder

Colour = tuple[int, int, int]
WHITE = 255
COLOURED = 1 << 24  # is added to a colour that serves as a level


class Mask(NamedTuple):
    levels: np.ndarray  # [height, width, 1], as stored; uint8 unless they need more
    orientation: int
    is_lossy: bool
    palette: list[Colour]  # where the levels are its indices

    def counts(self) -> dict[int, int]:
        """The pixels of each level."""
        if self.levels.dtype == np.uint8:
            counts = np.bincount(self.levels.ravel())
            return {level: int(counts[level]) for level in np.flatnonzero(counts).tolist()}
        return dict(np.transpose(np.unique(self.levels, return_counts=True)).tolist())


class MaskReader(NamedTuple):
    decoder: Decoder
    colours: Mapping[Colour, int]  # the ids that a table gives them
    values: Literal["indices", "colours", "brightness"]

    def __call__(self, path: Path) -> Mask:
        def read(image: Image.Image, turn: int) -> Mask:
            # Saving a GIF renumbers its palette, so only its colours mean anything.
            is_indexed = image.mode == "P" and image.format != "GIF" and self.values == "indices"
            levels = np.asarray(image) if is_indexed else self._levels(image)
            if 0 <= levels.min() <= levels.max() <= WHITE:
                levels = levels.astype(np.uint8, copy=False)
            flat = ((image.getpalette() or []) + [0] * 768)[: 768 * is_indexed]
            palette = list(zip(flat[::3], flat[1::3], flat[2::3], strict=True))
            return Mask(levels[..., None], turn, image.format in ("JPEG", "MPO"), palette)

        try:
            return self.decoder.with_pillow(self.decoder.content(path), read)
        except DataError as fault:
            raise fault.at(path) from fault.__cause__

    def _levels(self, image: Image.Image) -> np.ndarray:
        if image.mode == "F" or image.mode.startswith("I"):
            if ((values := np.asarray(image)) % 1).any():
                raise DataError("it has fractions, and ids are whole numbers.", kind="unknown id")
            is_deep = self.values == "brightness" and values.max() > WHITE
            return (values // 256 if is_deep else values).astype(np.int32)
        if image.mode in ("1", "L") and not (self.colours and self.values == "colours"):
            is_signed = image.format == "TIFF" and vars(image)["tag_v2"].get(339) == (2,)
            return np.asarray(image.convert("L")).view(np.int8 if is_signed else np.uint8)
        rgba = np.asarray(image.convert("RGBA"))
        rgb, alpha = rgba[..., :3], rgba[..., 3]
        is_cut_out = alpha.min() < WHITE and (rgb == rgb[0, 0]).all()
        if is_cut_out and not self.colours:
            return alpha
        return np.asarray(image.convert("L")) if self.values == "brightness" else self._of(rgb)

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
