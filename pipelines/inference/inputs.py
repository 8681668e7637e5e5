"""Listing and decoding the inputs of `predict` and `embed`: files, folders, lists and arrays."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipelines.config.grammar import get_override_key
from pipelines.core import DataError, UserError
from pipelines.core.names import find_split_in_name
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import LoaderSettings
from pipelines.data.index import FileIndex, find_input_images
from pipelines.data.layouts.lists import ListSettings, read_lists
from pipelines.data.layouts.mask_files import find_band_files
from pipelines.data.layouts.rows import TABLE_ENDINGS
from pipelines.data.layouts.tables import TableLayout, TableSettings
from pipelines.datasets import Dataset, ImageMasks
from pipelines.io import roots
from pipelines.io.folders import IMAGE_EXTENSIONS
from pipelines.loading.bad_examples import BadExamples
from pipelines.output_types.base import InputImage
from pipelines.output_types.submission import NamedInputs

LIST_EXTENSIONS = (".txt", ".lst", ".csv", ".tsv")


class InputReader:
    """Decodes input images as the dataset would, and skips bad ones if the loader is set to."""

    def __init__(self, inputs: NamedInputs, dataset: Dataset, settings: LoaderSettings) -> None:
        """Prepare to decode input images as the dataset does, and to count the bad ones."""
        self.decoder = dataset.loading_parts.images.get_decoder()
        self.bad_examples = BadExamples(settings, {"input": len(inputs)})

    def read(
        self, name: str, source: Any, by_window: bool = False
    ) -> tuple[Any, InputImage] | None:
        """Return an input's pixels and its description, or None if it is bad and is skipped.

        The pixels are an array. With `by_window`, a very large image is a Scene instead.
        """
        try:
            image = source() if callable(source) else source
            if isinstance(image, np.ndarray):
                return image, InputImage(image.shape[:2])
            pixels = self.decoder.decode_lazily(image) if by_window else self.decoder.decode(image)
            path = Path(image).absolute() if isinstance(image, str | Path) else None
            return pixels, InputImage(pixels.shape[:2], self.decoder.read_georeference(image), path)
        except DataError as error:
            self.bad_examples.skip(
                "input", name, error if error.where else error.with_location(name)
            )
            return None

    def read_for_display(self, source: Any, pixels: Pixels) -> Pixels:
        """Return an input as RGB, to draw on. A file that the run reads as grey is read again."""
        if self.decoder.channels == 1 and not self.decoder.raster:
            rgb_decoder = replace(self.decoder, channels=3)
            image = source() if callable(source) else source
            if isinstance(image, str | Path | bytes):
                if isinstance(pixels, Scene):
                    return rgb_decoder.decode_lazily(image)
                return rgb_decoder.decode(image)

        to_rgb = self.decoder.raster.to_rgb if self.decoder.raster else _to_rgb
        return pixels.map_pixels(to_rgb, 3) if isinstance(pixels, Scene) else to_rgb(pixels)


def list_inputs(inputs: Any, dataset: Dataset, overrides: Sequence[str]) -> NamedInputs:
    """Return the name and source of every image in the inputs.

    `inputs` is a path, a Pillow image or an array, or a sequence of those. A path may be an image,
    a folder, an archive or a list of images.
    """
    is_single = isinstance(inputs, str | Path | Image.Image) or getattr(inputs, "ndim", 0) in (2, 3)
    named_inputs: NamedInputs = []
    for index, item in enumerate([inputs] if is_single else inputs):
        if isinstance(item, str | Path):
            path = roots.resolve_local_folder(os.path.expanduser(item), IMAGE_EXTENSIONS)
            named_inputs += _list_images(path, dataset, overrides)
        elif isinstance(item, Image.Image):
            decoder = dataset.loading_parts.images.get_decoder()
            named_inputs.append((f"input-{index}", partial(decoder.decode_pillow_image, item)))
        else:
            named_inputs.append((f"input-{index}", _convert_array(item, index, dataset)))
    return named_inputs


def _to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Return the first three channels, or the first one repeated if there are fewer."""
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]


def _convert_array(array: Any, index: int, dataset: Dataset) -> np.ndarray:
    """Return a user's array as [height, width, channels], as the dataset would decode its file.

    Raise UserError, naming the input by its index, if its dtype or shape does not fit the run.
    """
    pixels = np.asarray(array)
    channels = dataset.loading_parts.images.input_spec.channels
    raster = dataset.raster
    is_image = pixels.ndim in (2, 3)
    if raster:
        has_all_bands = is_image and np.atleast_3d(pixels).shape[2] == raster.form.bands
        if has_all_bands and (pixels.dtype.name == raster.form.dtype or pixels.dtype.kind == "f"):
            return raster.to_values(np.atleast_3d(pixels), raster.nodata)
    elif is_image and pixels.dtype == np.uint8 and pixels.size:
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] == channels:
            return pixels
        if pixels.shape[2] in (1, 3, 4) and channels in (1, 3):
            decoder = replace(dataset.loading_parts.images.decoder, channels=channels)
            return decoder.convert_pixels(pixels)

    expected_bands, expected_dtype = raster.form if raster else ("channels", "uint8")
    raise UserError(
        f"Input {index} is {pixels.dtype} {list(pixels.shape)}. "
        f"Give a path, or an array of {expected_dtype} [height, width, {expected_bands}]."
    )


def _list_images(path: Path, dataset: Dataset, overrides: Sequence[str]) -> NamedInputs:
    """Return the images in a folder, those that a list or table names, or a single image file."""
    if path.is_dir():
        return _list_folder(path, dataset)

    # The run's saved settings describe its own lists, so they are cleared unless overridden now.
    overridden_keys = {
        get_override_key(override).removeprefix("dataset.") for override in overrides
    }
    list_keys = {"image_root", "delimiter", "strip_prefix"}
    cleared_settings: dict[str, Any] = dict.fromkeys(list_keys - overridden_keys)

    index = FileIndex(path.parent)
    extension = path.suffix.lower()
    if isinstance(dataset, TableSettings) and extension in TABLE_ENDINGS:
        column_keys = {"label_column", "split_column", "group_column", "image_column"}
        cleared_settings |= dict.fromkeys(column_keys - overridden_keys)
        split = find_split_in_name(path.stem) or "test"
        layout = TableLayout(index, {split: [path]}, replace(dataset, **cleared_settings))
        examples = layout.list_all_images()
    elif extension in LIST_EXTENSIONS:
        settings = ListSettings()
        if isinstance(dataset, ListSettings) and not isinstance(dataset, TableSettings):
            settings = replace(dataset, **cleared_settings)
        examples = read_lists(index, {"test": [path]}, settings)[0].examples
    else:
        return [(path.name, path)]
    names = examples.columns["path"]
    return [(name, partial(examples.get_input_file, row)) for row, name in enumerate(names)]


def _list_folder(folder: Path, dataset: Dataset) -> NamedInputs:
    """Return the images under a folder. If each band has a subfolder, an image is several files."""
    if isinstance(dataset, ImageMasks) and len(dataset.image_dirs) > 1:
        files_by_image = find_band_files(folder, dataset.image_dirs)
        if files_by_image:
            return [(files[0].relative_to(folder).as_posix(), files) for files in files_by_image]
    return [(name, folder / name) for name in find_input_images(folder)]
