"""Extended depth of field: lists of a blurred input and its sharp target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core.errors import DataError, warn
from pipelines.core.fields import Kind
from pipelines.core.schema import Size
from pipelines.datasets.base import Side, as_size
from pipelines.datasets.listed import ListedDataset, Listing
from pipelines.datasets.source import Example, Source
from pipelines.formats import list_headers, list_values
from pipelines.formats.lists import ListReader
from pipelines.transforms.framing import Frame


@dataclass(frozen=True, kw_only=True)
class EdofPairs(ListedDataset):
    fields: ClassVar = {"input": Kind.INPUT, "target": Kind.TARGET, "path": Kind.TEXT}
    usual_lists: ClassVar = {
        split: (f"{split}_pair.lst", f"{split}_pair_tf.lst") for split in ("train", "val", "test")
    }

    size: Side = 224
    train_size: Side | None = None
    unequal_pairs: Literal["error", "centre"] = "error"

    def read_lists(self, reader: ListReader, lists: list[Path]) -> Source:
        parse = partial(list_values.second_path, reader=reader)
        headers = list_values if self.reading_rules == 1 else list_headers
        listing = Listing(reader, lists, parse, headers.check_pair_header)
        if listing.paths and list_headers.are_swapped(listing.paths[0], listing.values[0]):
            cause = "by their names, the target comes first. A line is the input, then the target."
            warn(cause, kind="swapped pair", where=listing.where(0))

        def files(number: int) -> list[str]:
            return [listing.file(number), reader.locate(listing.values[number])]

        def load(number: int) -> Example:
            pair = [self.decoder.decode(path) for path in files(number)]
            if pair[0].shape != pair[1].shape:
                pair = self._centred(pair, files(number))
            return {
                k: self.decode_and_fit(v, k) for k, v in zip(("input", "target"), pair, strict=True)
            }

        return listing.source(load, files)

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=as_size(self.size), method=self.bilinear)

    def training_frame(self, frame: Frame) -> Frame:
        return replace(frame, size=as_size(self.train_size or self.size))

    def _centred(self, pair: list[np.ndarray], paths: list[str]) -> list[np.ndarray]:
        sizes = np.array([image.shape[:2] for image in pair])
        if self.unequal_pairs == "error":
            both = " and ".join(f"{p} is {w}x{h}" for p, (h, w) in zip(paths, sizes, strict=True))
            cause = f"{both}. To centre each on its own, set dataset.unequal_pairs=centre."
            raise DataError(cause, kind="unequal pair")
        frame = Frame(size=as_size(self.size))
        return list(frame.cut(pair, frame.windows(sizes)))
