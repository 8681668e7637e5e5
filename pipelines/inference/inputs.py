"""What `predict` is given: files, folders, lists and arrays."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipelines.config.grammar import key_of
from pipelines.core import DataError, UserError
from pipelines.core.names import split_in
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import LoaderSettings
from pipelines.data.index import FileIndex, input_images
from pipelines.data.layouts.lists import ListSettings, read_lists
from pipelines.data.layouts.mask_files import band_files
from pipelines.data.layouts.rows import TABLE_ENDINGS
from pipelines.data.layouts.tables import TableLayout, TableSettings
from pipelines.datasets import Dataset, ImageMasks
from pipelines.io import roots
from pipelines.io.folders import EXTENSIONS
from pipelines.loading.bad_examples import BadExamples
from pipelines.output_types.base import InputImage

LIST_ENDINGS = (".txt", ".lst", ".csv", ".tsv")
# Each image's name, with its path or its pixels, or a function that gives what it holds.
Named = list[tuple[str, Any]]


class Inputs:
    """Decodes them, and goes past bad ones if the loader's settings say so."""

    def __init__(self, named: Named, dataset: Dataset, settings: LoaderSettings) -> None:
        self.decoder = dataset.adapted.images.decoder_for()
        self.bad = BadExamples(settings, {"input": len(named)})

    def read(self, name: str, image: Any, by_window: bool = False) -> tuple[Any, InputImage] | None:
        """The pixels are an array, or a scene."""
        try:
            image = image() if callable(image) else image
            if isinstance(image, np.ndarray):
                return image, InputImage(image.shape[:2])
            pixels = (self.decoder.lazily if by_window else self.decoder.decode)(image)
            file = Path(image).absolute() if isinstance(image, str | Path) else None
            return pixels, InputImage(pixels.shape[:2], self.decoder.place_of(image), file)
        except DataError as fault:
            self.bad.skip("input", name, fault if fault.where else fault.at(name))
            return None

    def in_colour(self, image: Any, pixels: Pixels) -> Pixels:
        """For the eye. A file is read again if the run takes it as grey."""
        if self.decoder.channels == 1 and not self.decoder.raster:
            again = replace(self.decoder, channels=3)
            if isinstance(image := image() if callable(image) else image, str | Path | bytes):
                return again.lazily(image) if isinstance(pixels, Scene) else again.decode(image)
        show = self.decoder.raster.shown if self.decoder.raster else _as_rgb
        return pixels.mapped(show, 3) if isinstance(pixels, Scene) else show(pixels)


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]


def named_inputs(inputs: Any, dataset: Dataset, overrides: Sequence[str]) -> Named:
    is_one = isinstance(inputs, str | Path | Image.Image) or getattr(inputs, "ndim", 0) in (2, 3)
    named: Named = []
    for number, given in enumerate([inputs] if is_one else inputs):
        if isinstance(given, str | Path):
            named += _files(
                roots.local_folder(os.path.expanduser(given), EXTENSIONS), dataset, overrides
            )
        elif isinstance(given, Image.Image):
            decoder = dataset.adapted.images.decoder_for()
            named.append((f"input-{number}", partial(decoder.of_image, given)))
        else:
            named.append((f"input-{number}", _pixels(given, number, dataset)))
    return named


def _pixels(given: Any, number: int, dataset: Dataset) -> np.ndarray:
    pixels, channels = np.asarray(given), dataset.adapted.images.input_spec.channels
    if raster := dataset.raster:
        fits = pixels.ndim in (2, 3) and np.atleast_3d(pixels).shape[2] == raster.form.bands
        if fits and (pixels.dtype.name == raster.form.dtype or pixels.dtype.kind == "f"):
            return raster.values(np.atleast_3d(pixels), raster.nodata)
    elif pixels.dtype == np.uint8 and pixels.size and pixels.ndim in (2, 3):
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] == channels:
            return pixels
        if pixels.shape[2] in (1, 3, 4) and channels in (1, 3):
            return replace(dataset.adapted.images.decoder, channels=channels).converted(pixels)
    bands, dtype = raster.form if raster else ("channels", "uint8")
    raise UserError(
        f"Input {number} is {pixels.dtype} {list(pixels.shape)}. "
        f"Give a path, or {dtype} [height, width, {bands}]."
    )


def _files(given: Path, dataset: Dataset, overrides: Sequence[str]) -> Named:
    if given.is_dir():
        folders = dataset.image_dirs if isinstance(dataset, ImageMasks) else []
        if folders[1:] and (bands := band_files(given, folders)):
            return [(files[0].relative_to(given).as_posix(), files) for files in bands]
        return [(name, given / name) for name in input_images(given)]
    # The run's own settings were about its own lists.
    asked = {key_of(each).removeprefix("dataset.") for each in overrides}
    unset: dict[str, Any] = dict.fromkeys({"image_root", "delimiter", "strip_prefix"} - asked)
    index = FileIndex(given.parent)
    if isinstance(dataset, TableSettings) and given.suffix.lower() in TABLE_ENDINGS:
        columns = {"label_column", "split_column", "group_column", "image_column"}
        unset |= dict.fromkeys(columns - asked)
        split = split_in(given.stem) or "test"
        found = TableLayout(index, {split: [given]}, replace(dataset, **unset)).all_images()
    elif given.suffix.lower() in LIST_ENDINGS:
        settings = ListSettings()
        if isinstance(dataset, ListSettings) and not isinstance(dataset, TableSettings):
            settings = replace(dataset, **unset)
        found = read_lists(index, {"test": [given]}, settings)[0].examples
    else:
        return [(given.name, given)]
    return [(name, partial(found.file, row)) for row, name in enumerate(found.columns["path"])]
