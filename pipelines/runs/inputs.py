"""What `predict` is given: files, folders, lists and arrays."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pipelines.config.grammar import key_of
from pipelines.core import DataError, UserError
from pipelines.core.names import split_in
from pipelines.core.scenes import Pixels, Scene
from pipelines.core.settings import LoaderSettings
from pipelines.datasets import Dataset, ImageMasks, ImageTable
from pipelines.datasets.layouts import tables
from pipelines.datasets.layouts.lists import ListDataset
from pipelines.datasets.layouts.mask_files import band_files
from pipelines.io.folders import images_in
from pipelines.io.stored import Place
from pipelines.loading.bad_examples import BadExamples

SOURCE = "source of the answer"  # an answer's key for its input's Source
LIST_ENDINGS = (".txt", ".lst", ".csv", ".tsv")
# Each image's name, with its path or its pixels, or a function that gives what it holds.
Named = list[tuple[str, Any]]


class Source(NamedTuple):
    sides: tuple[int, ...]
    place: Place | None = None  # None unless it is a TIFF
    file: Path | None = None


class Inputs:
    """Decodes them, and goes past bad ones if the loader's settings say so."""

    def __init__(self, named: Named, dataset: Dataset, settings: LoaderSettings) -> None:
        self.decoder = dataset.decoder_for(dataset.first_image)
        self.bad = BadExamples(settings, {"input": len(named)})

    def read(self, name: str, image: Any, by_window: bool = False) -> tuple[Any, Source] | None:
        """The pixels are an array, or a scene."""
        try:
            image = image() if callable(image) else image
            if isinstance(image, np.ndarray):
                return image, Source(image.shape[:2])
            pixels = (self.decoder.lazily if by_window else self.decoder.decode)(image)
            file = Path(image).absolute() if isinstance(image, str | Path) else None
            return pixels, Source(pixels.shape[:2], self.decoder.place_of(image), file)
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
            named += _files(dataset.local_folder(os.path.expanduser(given)), dataset, overrides)
        elif isinstance(given, Image.Image):
            decoder = dataset.decoder_for(dataset.first_image)
            named.append((f"input-{number}", partial(decoder.of_image, given)))
        else:
            named.append((f"input-{number}", _pixels(given, number, dataset)))
    return named


def _pixels(given: Any, number: int, dataset: Dataset) -> np.ndarray:
    pixels, channels = np.asarray(given), dataset.first_image.channels
    if raster := dataset.raster:
        fits = pixels.ndim in (2, 3) and np.atleast_3d(pixels).shape[2] == raster.form.bands
        if fits and (pixels.dtype.name == raster.form.dtype or pixels.dtype.kind == "f"):
            return raster.values(np.atleast_3d(pixels), raster.nodata)
    elif pixels.dtype == np.uint8 and pixels.size and pixels.ndim in (2, 3):
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] == channels:
            return pixels
        if pixels.shape[2] in (1, 3, 4) and channels in (1, 3):
            return replace(dataset.decoder, channels=channels).converted(pixels)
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
        return [(name, given / name) for name in images_in(given)]
    # The run's own settings were about its own lists.
    asked = {key_of(each).removeprefix("dataset.") for each in overrides}
    unset: dict[str, Any] = dict.fromkeys({"image_root", "delimiter", "strip_prefix"} - asked)
    if isinstance(dataset, ImageTable) and given.suffix.lower() in tables.ENDINGS:
        columns = {"label_column", "split_column", "group_column", "image_column"}
        unset |= dict.fromkeys(columns - asked)
        lists = {split_in(given.stem) or "test": [given]}
        layout = tables.TableLayout(replace(dataset, **unset), given.parent, lists)
        found = layout.images(np.arange(len(layout.rows)))
    elif given.suffix.lower() in LIST_ENDINGS:
        reader = replace(dataset, **unset) if isinstance(dataset, ListDataset) else ListDataset()
        found, _ = reader.read_lists(given.parent, {"test": [given]})
    else:
        return [(given.name, given)]
    return [(name, partial(found.file, row)) for row, name in enumerate(found.columns["path"])]
