"""What `predict` is given: files, folders, lists and arrays."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipelines.config.grammar import key_of
from pipelines.core.errors import UserError
from pipelines.datasets import Dataset
from pipelines.datasets.listed import ListedDataset
from pipelines.formats.folders import images_in
from pipelines.formats.lists import ListReader

LIST_ENDINGS = (".txt", ".lst", ".csv", ".tsv")


def named_inputs(inputs: Any, dataset: Dataset, overrides: Sequence[str]) -> list[tuple[str, Any]]:
    """Each image's name, with its path or its pixels."""
    is_one = isinstance(inputs, str | Path | Image.Image) or getattr(inputs, "ndim", 0) in (2, 3)
    named: list[tuple[str, Any]] = []
    for number, given in enumerate([inputs] if is_one else inputs):
        if isinstance(given, str | Path):
            base, names = _image_files(Path(given).expanduser(), dataset, overrides)
            named += [(name, base / name) for name in names]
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


def _image_files(given: Path, dataset: Dataset, overrides: Sequence[str]) -> tuple[Path, list[str]]:
    if given.is_dir():
        return given, images_in(given)
    if given.suffix.lower() not in LIST_ENDINGS:
        return given.parent, [given.name]
    reader = ListReader(image_root=given.parent)
    if isinstance(dataset, ListedDataset):
        # The run's own settings were about its own lists.
        asked = {key_of(each).removeprefix("dataset.") for each in overrides}
        unset: dict[str, Any] = dict.fromkeys({"image_root", "delimiter", "strip_prefix"} - asked)
        reader = replace(dataset, **unset).list_reader(given.parent)
    rows = reader.rows(given, lambda rest: None)
    return reader.image_root, [reader.rerooted(row.path) for row in rows]
