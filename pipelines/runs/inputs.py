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
from pipelines.core.errors import UserError
from pipelines.datasets import Dataset, ImageTable
from pipelines.datasets.class_folders import split_in
from pipelines.datasets.image_table import ENDINGS as TABLE_ENDINGS
from pipelines.datasets.listed import ListedDataset
from pipelines.formats.folders import images_in
from pipelines.formats.lists import ListReader

LIST_ENDINGS = (".txt", ".lst", ".csv", ".tsv")


def named_inputs(inputs: Any, dataset: Dataset, overrides: Sequence[str]) -> list[tuple[str, Any]]:
    """Each image's name, with its path, its pixels, or a function that gives its bytes."""
    is_one = isinstance(inputs, str | Path | Image.Image) or getattr(inputs, "ndim", 0) in (2, 3)
    named: list[tuple[str, Any]] = []
    for number, given in enumerate([inputs] if is_one else inputs):
        if isinstance(given, str | Path):
            named += _files(dataset.local_folder(os.path.expanduser(given)), dataset, overrides)
        else:
            named.append((f"input-{number}", _pixels(given, number, dataset)))
    return named


def _pixels(given: Any, number: int, dataset: Dataset) -> np.ndarray:
    pixels = np.asarray(given.convert("RGBA") if isinstance(given, Image.Image) else given)
    channels = dataset.first_image.channels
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


def _files(given: Path, dataset: Dataset, overrides: Sequence[str]) -> list[tuple[str, Any]]:
    if given.is_dir():
        return [(name, given / name) for name in images_in(given)]
    # The run's own settings were about its own lists.
    asked = {key_of(each).removeprefix("dataset.") for each in overrides}
    unset: dict[str, Any] = dict.fromkeys({"image_root", "delimiter", "strip_prefix"} - asked)
    if isinstance(dataset, ImageTable) and given.suffix.lower() in TABLE_ENDINGS:
        unset |= dict.fromkeys(
            {"label_column", "split_column", "group_column", "image_column"} - asked
        )
        table = replace(dataset, **unset).reader(given.parent, {"test": [given]})
        source = table.source(split_in(given.stem) or "test", np.arange(table.rows.count))
        return [(source.name(i), partial(source.encoded or bytes, i)) for i in range(source.count)]
    if given.suffix.lower() not in LIST_ENDINGS:
        return [(given.name, given)]
    reader = ListReader(image_root=given.parent)
    if isinstance(dataset, ListedDataset):
        reader = replace(dataset, **unset).list_reader(given.parent)
    rows = reader.rows(given, lambda rest: None)
    return [(reader.rerooted(row.path), reader.locate(row.path)) for row in rows]
