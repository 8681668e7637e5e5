"""Reading mask files as levels: the numbers that they hold, before those are mapped to classes."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from pipelines.core import DataError
from pipelines.core.scenes import Pixels, Scene
from pipelines.io import cache_folder, storage
from pipelines.io.decoding import Decoder, get_image_stamp
from pipelines.io.deep_formats import open_npy
from pipelines.io.images import to_pillow
from pipelines.io.stored import StoredImage
from pipelines.standalone.tiles import Window

MaskColour = tuple[int, int, int]
WHITE = 255
COLOUR_LEVEL_OFFSET = 1 << 24  # The level of a colour is its 0xRRGGBB value plus this.


class StoredMask(NamedTuple):
    """A mask's levels, with the facts about its file that decide how they become classes."""

    # These are [height, width, 1], with no EXIF orientation applied. They are uint8 if they fit.
    levels: Pixels
    orientation: int = 0  # The mask's own EXIF orientation, or 0 if it is absent or upright.
    is_lossy: bool = False
    palette: Sequence[MaskColour] = ()  # This is empty unless the levels are palette indices.

    def read_window(self, window: Window | None = None) -> "StoredMask":
        """Return the mask with the levels of one window, or all of them, read into an array."""
        levels = self.levels[window] if window else self.levels
        return self._replace(levels=np.asarray(levels))

    def count_levels(self) -> dict[int, int]:
        """Return the number of pixels of each level that occurs in the mask."""
        levels = np.asarray(self.levels)
        if levels.dtype == np.uint8:
            counts = np.bincount(levels.ravel())
            return {level: int(counts[level]) for level in np.flatnonzero(counts).tolist()}
        return dict(np.transpose(np.unique(levels, return_counts=True)).tolist())


class MaskReader(NamedTuple):
    """Reads mask files of any format as levels. The level -1 marks pixels to ignore."""

    decoder: Decoder
    ids_by_colour: Mapping[MaskColour, int]  # These come from the class file, if it has colours.
    mode: Literal["indices", "colours", "brightness"]
    # This level becomes -1, because a threshold would otherwise make it a class.
    ignored_level: int | None = None

    def __call__(self, path: Path) -> StoredMask:
        """Read a mask file. The levels of a very large TIFF or .npy file are a lazy `Scene`."""
        try:
            stored = self.decoder.open_in_place(path)
            if stored is None or not self._is_scene_of_indices(stored):
                opened = self.decoder.open(path)
                if isinstance(opened, bytes):
                    return self.decoder.read_with_pillow(opened, self._read_pillow_mask)
                stored = opened

            height, width = stored.pixels.shape[:2]
            orientation = self.decoder.read_orientation(stored)
            levels = Scene((height, width, 1), functools.partial(self._read_levels, stored))
            mask = StoredMask(levels, orientation if orientation > 1 else 0)
            if stored.is_scene:
                return mask
            self.decoder.check_size(height, width)
            return mask.read_window()
        except DataError as error:
            raise error.with_location(path) from error.__cause__

    def open_by_window(self, path: Path) -> StoredMask:
        """Open a scene's mask so that its levels can be read by window.

        A format that cannot be read in parts, such as PNG, is first copied to the cache as .npy.
        """
        stored = self.decoder.open_in_place(path)
        if stored and stored.is_scene:
            mask = self(path)
            if isinstance(mask.levels, Scene):
                return mask

        def save_levels(folder: Path) -> None:
            """Decode the whole mask, and save it in the cache so that windows can be read."""
            np.save(folder / "a", self(path).levels)

        settings = self.ids_by_colour, self.mode, self.ignored_level
        key = storage.compute_digest(["mask", settings, get_image_stamp(path)])
        folder = cache_folder.get_or_build_entry("indexes", key, save_levels)
        return StoredMask(open_npy(folder / "a.npy").pixels)

    def _is_scene_of_indices(self, stored: StoredImage) -> bool:
        """Return whether a file is a scene whose samples are the levels, even with a palette."""
        return stored.is_scene and stored.form.bands == 1 and self.mode == "indices"

    def _read_pillow_mask(self, image: Image.Image, orientation: int) -> StoredMask:
        """Return the mask in a Pillow image, with its palette if the levels are palette indices."""
        # Saving a GIF renumbers its palette, so only its colours mean anything.
        is_indexed = image.mode == "P" and image.format != "GIF" and self.mode == "indices"
        if is_indexed:
            levels = np.asarray(image)
            palette = _read_palette(image)
        else:
            levels = self._convert_image_to_levels(image)
            palette = []

        return StoredMask(
            self._mark_ignored(levels),
            orientation if orientation > 1 else 0,
            is_lossy=image.format in ("JPEG", "MPO"),
            palette=palette,
        )

    def _read_levels(self, stored: StoredImage, window: Window) -> np.ndarray:
        """Return a window's [height, width, 1] levels, with -1 where the file has no data.

        A no-data value of 0 or 255 stays a level, because tools use it to mark the background or
        the white class.
        """
        pixels = stored.pixels[window]
        nodata_could_be_class = stored.nodata in (0, WHITE)
        if stored.valid_mask is None or nodata_could_be_class or stored.has_alpha:
            return self._convert_samples_to_levels(pixels, stored)

        is_valid = stored.valid_mask[window].any(axis=2, keepdims=True)
        pixels = np.where(is_valid, pixels, pixels.dtype.type(0))
        levels = self._convert_samples_to_levels(pixels, stored)
        return _pack_levels(np.where(is_valid, levels, np.int32(-1))[..., 0])

    def _convert_samples_to_levels(self, pixels: np.ndarray, stored: StoredImage) -> np.ndarray:
        """Return [height, width, bands] samples of any type as [height, width, 1] levels.

        Raise a `DataError` if they are neither colours nor one band of whole numbers.
        """
        bands = pixels.shape[2]
        if pixels.dtype == np.uint16 and bands > 1:
            if pixels.max() > WHITE:
                pixels = pixels >> 8
            pixels = pixels.astype(np.uint8)
        if pixels.dtype == np.uint8 and bands <= 4:
            return self._mark_ignored(self._convert_image_to_levels(to_pillow(pixels)))
        if bands > 1:
            raise DataError(f"it has {stored.form}. Save its ids as one band.", kind="unknown id")
        if pixels.dtype == bool:
            return pixels * np.uint8(WHITE)

        values = pixels[..., 0].astype(float)
        values[np.isnan(values) | (values == self.ignored_level)] = -1
        if (values % 1).any():
            cause = "it has fractions, but class ids must be whole numbers."
            raise DataError(cause, kind="unknown id")
        if self.mode != "brightness" and values.max() > np.iinfo(np.int32).max:
            raise DataError("it has ids of over 31 bits. Number them from 1.", kind="unknown id")
        if self.mode == "brightness":
            # Only a mask that comes near 16-bit white is scaled, and that makes no level black.
            brightness = values // 256 if values.max() >= 1 << 15 else values
            values = np.where(values > 0, np.clip(brightness, 1, WHITE), values)
        return _pack_levels(values.astype(np.int32))

    def _mark_ignored(self, levels: np.ndarray) -> np.ndarray:
        """Return [height, width] levels as [height, width, 1], with -1 for the ignored level."""
        if self.ignored_level is not None:
            levels = np.where(levels == self.ignored_level, np.int32(-1), levels)
        return _pack_levels(levels)

    def _convert_image_to_levels(self, image: Image.Image) -> np.ndarray:
        """Return [height, width] levels from a Pillow image's grey values, alpha or colours."""
        looks_up_greys = self.ids_by_colour and self.mode == "colours"
        if image.mode in ("1", "L") and not looks_up_greys:
            return np.asarray(image.convert("L"))

        rgba = np.asarray(image.convert("RGBA"))
        rgb, alpha = rgba[..., :3], rgba[..., 3]
        varies_only_in_alpha = alpha.min() < WHITE and (rgb == rgb[0, 0]).all()
        if varies_only_in_alpha and not self.ids_by_colour:
            return alpha
        if self.mode == "brightness":  # Even the darkest colour must differ from black.
            return np.maximum(np.asarray(image.convert("L")), rgb.any(axis=2))
        return self._convert_colours_to_levels(rgb)

    def _convert_colours_to_levels(self, rgb: np.ndarray) -> np.ndarray:
        """Return [height, width] levels for [height, width, 3] colours, by `ids_by_colour`.

        Without that table, grey is its own level, and the mode "colours" gives a level to every
        other colour. Raise a `DataError` for a colour that gets no level.
        """
        is_grey = (rgb == rgb[..., :1]).all(axis=2)
        codes = rgb @ [1 << 16, 1 << 8, 1]
        if not self.ids_by_colour and (self.mode == "colours" or is_grey.all()):
            return np.where(is_grey, rgb[..., 0], codes + COLOUR_LEVEL_OFFSET)

        unique_codes, inverse = np.unique(codes, return_inverse=True)
        colours = [(code >> 16, code >> 8 & 255, code & 255) for code in unique_codes.tolist()]
        unknown_colours = [colour for colour in colours if colour not in self.ids_by_colour]
        if unknown_colours:
            cause = (
                f"{len(unknown_colours):,} of its colours, such as {unknown_colours[-1]}, belong "
                "to no class. Give each as a line `NAME RED GREEN BLUE` in classes.txt"
            )
            cause += "." if self.ids_by_colour else ", or set dataset.mask_values=colours."
            raise DataError(cause, kind="unknown id")

        ids = np.array([self.ids_by_colour[colour] for colour in colours])
        return ids[inverse].reshape(rgb.shape[:2])


def _read_palette(image: Image.Image) -> list[MaskColour]:
    """Return an image's palette as 256 RGB colours, padded with black."""
    values = ((image.getpalette() or []) + [0] * 768)[:768]
    return list(zip(values[::3], values[1::3], values[2::3], strict=True))


def _pack_levels(levels: np.ndarray) -> np.ndarray:
    """Return [height, width] levels as [height, width, 1], and as uint8 if they all fit in it."""
    if 0 <= levels.min() <= levels.max() <= WHITE:
        levels = levels.astype(np.uint8, copy=False)
    return levels[..., None]
