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
from pipelines.core import DataError, FieldSpec, UserError
from pipelines.core.names import split_in
from pipelines.core.settings import LoaderSettings
from pipelines.datasets import Dataset, ImageTable
from pipelines.datasets.layouts import tables
from pipelines.datasets.layouts.lists import ListDataset
from pipelines.io.folders import images_in
from pipelines.loading.bad_examples import BadExamples

LIST_ENDINGS = (".txt", ".lst", ".csv", ".tsv")
# Each image's name, with its path or its pixels, or a function that gives what it holds.
Named = list[tuple[str, Any]]


class Inputs:
    """Decodes them, and goes past bad ones if the loader's settings say so."""

    def __init__(self, named: Named, dataset: Dataset, settings: LoaderSettings) -> None:
        self.dataset, self.bad = dataset, BadExamples(settings, {"input": len(named)})

    def pixels(self, name: str, image: Any, spec: FieldSpec | None = None) -> np.ndarray | None:
        try:
            image = image() if callable(image) else image
            return self.dataset.decode(image, spec or self.dataset.first_image)
        except DataError as fault:
            self.bad.skip("input", name, fault if fault.where else fault.at(name))
            return None


def named_inputs(inputs: Any, dataset: Dataset, overrides: Sequence[str]) -> Named:
    is_one = isinstance(inputs, str | Path | Image.Image) or getattr(inputs, "ndim", 0) in (2, 3)
    named: Named = []
    for number, given in enumerate([inputs] if is_one else inputs):
        if isinstance(given, str | Path):
            named += _files(dataset.local_folder(os.path.expanduser(given)), dataset, overrides)
        elif isinstance(given, Image.Image):
            decoder = replace(dataset.decoder, channels=dataset.first_image.channels or 1)
            named.append((f"input-{number}", partial(decoder.of_image, given)))
        else:
            named.append((f"input-{number}", _pixels(given, number, dataset)))
    return named


def _pixels(given: Any, number: int, dataset: Dataset) -> np.ndarray:
    pixels, channels = np.asarray(given), dataset.first_image.channels
    if pixels.dtype == np.uint8 and pixels.size and pixels.ndim in (2, 3):
        pixels = np.atleast_3d(pixels)
        if pixels.shape[2] == channels:
            return pixels
        if pixels.shape[2] in (1, 3, 4) and channels in (1, 3):
            return replace(dataset.decoder, channels=channels).converted(pixels)
    raise UserError(
        f"Input {number} is {pixels.dtype} {list(pixels.shape)}. "
        "Give a path, or uint8 [height, width, channels]."
    )


def _files(given: Path, dataset: Dataset, overrides: Sequence[str]) -> Named:
    if given.is_dir():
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
