"""Loading an image together with its mask, whole or as one tile of a scene."""

from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import DataError, Example, Size
from pipelines.core.scenes import TILE_MARGIN, Pixels, Scene
from pipelines.data.annotations.mask_ids import MaskIds
from pipelines.data.annotations.masks import MaskColumn, MaskImage
from pipelines.data.examples import ORIGINAL_SIZE, Examples
from pipelines.data.images import ImageLoader
from pipelines.io.decoding import Decoder, OpenedImage
from pipelines.io.masks import StoredMask
from pipelines.io.stored import StoredImage
from pipelines.standalone.reading import apply_orientation
from pipelines.standalone.tiles import Window, make_tile_at


def load_with_mask(examples: Examples, row: int, images: ImageLoader, patch_size: Size) -> Example:
    """Return a row's `image` and its `mask` of class indices, for a whole image or for a tile."""
    column = examples.annotations
    assert isinstance(column, MaskColumn)
    ids = column.get_ids(row)

    opened = images.decoder.open(examples.get_input_file(row))
    corner = [-1, -1] if examples.corners is None else examples.corners[row].tolist()
    is_tile = corner[0] >= 0
    mask_image = MaskImage(examples.get_path(row), opened)
    mask = column.read(row, images.decoder, mask_image, by_window=is_tile)

    # Polygons and run lengths have no mask file, so their errors name the image.
    has_mask_file = len(examples.files) > 1 and examples.files[1][row]
    mask_path = Path(examples.get_path(row, 1 if has_mask_file else 0))
    if is_tile:
        return _load_tile(opened, mask, mask_path, ids, images, corner, patch_size)
    return _load_whole_image(opened, mask, mask_path, ids, images)


def _load_whole_image(
    opened: OpenedImage, mask: StoredMask, mask_path: Path, ids: MaskIds, images: ImageLoader
) -> Example:
    """Return a whole image and its mask, both upright. Raise a `DataError` if sizes differ."""
    decoder = images.decoder
    pixels = decoder.decode(opened)
    stored_classes = ids.to_class_indices(mask.read_window(), mask_path)

    # A mask with no EXIF orientation follows its image's, unless it fits only as it is stored.
    upright_classes = apply_orientation(
        stored_classes, mask.orientation or decoder.read_orientation(opened)
    )
    for classes in (upright_classes, stored_classes):
        if classes.shape[:2] == pixels.shape[:2]:
            classes = _ignore_no_data(classes, pixels, opened, decoder, ids.fill)
            return images.load(pixels) | {"mask": images.fit(classes, "mask")}
    raise _make_size_error(pixels, stored_classes, mask_path)


def _load_tile(
    opened: OpenedImage,
    mask: StoredMask,
    mask_path: Path,
    ids: MaskIds,
    images: ImageLoader,
    corner: list[int],
    patch_size: Size,
) -> Example:
    """Return the tile of a scene whose (top, left) is `corner`, with its mask and a margin.

    In training, the margin lets patches cross the tile's edges. In validation, the model sees the
    margin, but its pixels are not scored.
    """
    decoder = images.decoder
    scene = decoder.decode_lazily(opened)
    assert isinstance(scene, Scene)
    if mask.levels.shape[:2] != scene.shape[:2]:
        raise _make_size_error(scene, mask.levels, mask_path)

    tile_use = images.geometry.tile_use
    margin = {"patches": max(patch_size) // 2, "scoring": TILE_MARGIN, None: 0}[tile_use]
    tile = make_tile_at(corner, scene.shape, margin)
    classes = ids.to_class_indices(mask.read_window(tile.outer), mask_path)
    classes = _ignore_no_data(classes, scene, opened, decoder, ids.fill, tile.outer)
    if tile_use == "scoring":
        scored_classes = np.full_like(classes, ids.fill)
        scored_classes[tile.inner] = classes[tile.inner]
        classes = scored_classes

    # The image's pixels are not read yet, because a patch needs only a few of them.
    example: dict[str, Any] = {"image": scene.crop(tile.outer), "mask": classes}
    return example | {ORIGINAL_SIZE: np.array(classes.shape[:2])}


def _ignore_no_data(
    classes: np.ndarray,
    pixels: Pixels,
    opened: OpenedImage,
    decoder: Decoder,
    fill: int,
    window: Window = np.s_[:, :],
) -> np.ndarray:
    """Return [height, width, 1] classes as uint8, with `fill` where an 8-bit image has no data.

    A pixel has no data if all its colour channels lack it. The mask of a raster is not changed
    here, because a raster marks such pixels with NaN.
    """
    if decoder.raster is None:
        if isinstance(opened, StoredImage) and opened.valid_mask:
            colour_count = opened.form.bands - int(opened.has_alpha)
            is_valid = opened.valid_mask[window][..., :colour_count]
            has_data = apply_orientation(
                is_valid.max(axis=2, keepdims=True), decoder.read_orientation(opened)
            )
            classes = np.where(has_data, classes, fill)
        if decoder.nodata not in (None, "none"):
            is_nodata = (pixels[window] == decoder.nodata).all(axis=2, keepdims=True)
            classes = np.where(is_nodata, fill, classes)
    return classes.astype(np.uint8, copy=False)


def _make_size_error(image: Pixels, mask: Pixels, mask_path: Path) -> DataError:
    """Return the error for an image and a mask whose sizes differ."""
    image_size = f"{image.shape[1]}x{image.shape[0]}"
    mask_size = f"{mask.shape[1]}x{mask.shape[0]}"
    cause = f"it is {image_size} and {mask_path} is {mask_size}. A mask must have its image's size."
    return DataError(cause, kind="unequal pair")
