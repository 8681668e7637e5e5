"""Loading an image together with its mask, whole or as one tile of a scene."""

from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import DataError, Example, Size
from pipelines.core.scenes import MARGIN, Pixels, Scene, Window, tile_at
from pipelines.data.annotations.masks import MaskColumn, MaskImage
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.images import ImageLoader
from pipelines.io.decoding import Decoder, Opened
from pipelines.io.images import upright
from pipelines.io.stored import Stored


def load_with_mask(examples: Examples, row: int, images: ImageLoader, patch_size: Size) -> Example:
    """Return a row's `image` and `mask`. A tile gets the margin that its use needs."""
    column, decoder = examples.annotations, images.decoder
    assert isinstance(column, MaskColumn)
    assert column.ids is not None
    opened = decoder.open(examples.file(row))
    corner = [-1] if examples.corners is None else examples.corners[row].tolist()
    is_tile = corner[0] >= 0
    mask = column.read(row, decoder, MaskImage(examples.path(row), opened), by_window=is_tile)
    mask_file, fill = Path(examples.path(row, min(1, len(examples.files) - 1))), column.ids.fill
    if not is_tile:
        pixels = decoder.decode(opened)
        stored = column.ids.of(mask.within(), mask_file)
        # A mask with no EXIF orientation follows its image's, unless it fits only as it is stored.
        for ids in (upright(stored, mask.orientation or decoder.turn_of(opened)), stored):
            if ids.shape[:2] == pixels.shape[:2]:
                ids = _ignore_no_data(ids, pixels, opened, decoder, fill)
                return images.load(pixels) | {"mask": images.fit(ids, "mask")}
        raise _unequal_sizes(pixels, stored, mask_file)
    scene = decoder.lazily(opened)
    assert isinstance(scene, Scene)
    if mask.levels.shape[:2] != scene.shape[:2]:
        raise _unequal_sizes(scene, mask.levels, mask_file)
    # The margin lets patches cross a tile's edges. In validation it is seen, and not scored.
    use = images.geometry.tile_use
    margin = {"patches": max(patch_size) // 2, "scoring": MARGIN, None: 0}[use]
    tile = tile_at(corner, scene.shape, margin)
    ids = column.ids.of(mask.within(tile.outer), mask_file)
    ids = _ignore_no_data(ids, scene, opened, decoder, fill, tile.outer)
    if use == "scoring":
        scored = np.full_like(ids, fill)
        scored[tile.inner] = ids[tile.inner]
        ids = scored
    # The image is left unread, as a patch needs little of it.
    example: dict[str, Any] = {"image": scene.part(tile.outer), "mask": ids}
    return example | {ORIGINAL_SIZE: np.array(ids.shape[:2])}


def _ignore_no_data(
    ids: np.ndarray,
    pixels: Pixels,
    image: Opened,
    decoder: Decoder,
    fill: int,
    window: Window = np.s_[:, :],
) -> np.ndarray:
    """Ignore the mask where an 8-bit picture has no data in any colour. A raster has NaN there."""
    if decoder.raster is None and isinstance(image, Stored) and image.valid:
        colours = image.valid[window][..., : image.form.bands - image.has_alpha]
        has_data = upright(colours.max(axis=2, keepdims=True), decoder.turn_of(image))
        ids = np.where(has_data, ids, fill)
    if decoder.raster is None and decoder.nodata not in (None, "none"):
        ids = np.where((pixels[window] == decoder.nodata).all(axis=2, keepdims=True), fill, ids)
    return ids.astype(np.uint8, copy=False)


def _unequal_sizes(image: Pixels, mask: Pixels, mask_file: Path) -> DataError:
    image_size, mask_size = (f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in (image, mask))
    return DataError(f"it is {image_size} and {mask_file} is {mask_size}.", kind="unequal pair")
