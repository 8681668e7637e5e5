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
from pipelines.datasets.image_pairs import whole_multiple
from pipelines.datasets.listed import ListedDataset, Listing
from pipelines.datasets.source import BOX, Example, Source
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
    whole_images: bool = False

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
            real = {BOX: self._shared_box(pair)} if self.unequal_pairs == "centre" else {}
            if pair[0].shape != pair[1].shape:
                pair = self._centred(pair, files(number))
            return real | {
                k: self.decode_and_fit(v, k) for k, v in zip(("input", "target"), pair, strict=True)
            }

        shapes: dict[str, tuple[int, ...]] = {BOX: (4,)} if self.unequal_pairs == "centre" else {}
        return replace(listing.source(load, files), shapes=shapes)

    def frame(self, first_size: Callable[[], Size]) -> Frame:
        return Frame(size=as_size(self.size), method=self.bilinear)

    def training_frame(self, frame: Frame) -> Frame:
        return replace(frame, size=as_size(self.train_size or self.size))

    def evaluation_frame(self, frame: Frame) -> Frame | None:
        return None if self.whole_images else frame

    def _shared_box(self, pair: list[np.ndarray]) -> np.ndarray:
        """Where both images have real pixels once each is centred in the frame."""
        sizes, frame = np.array([image.shape[:2] for image in pair]), Frame(size=as_size(self.size))
        if self.whole_images and pair[0].shape == pair[1].shape:
            return np.array([0, 0, *sizes[0]])
        boxes = frame.real_boxes(sizes, frame.windows(sizes))
        return np.concatenate([boxes[:, :2].max(axis=0), boxes[:, 2:].min(axis=0)])

    def _centred(self, pair: list[np.ndarray], paths: list[str]) -> list[np.ndarray]:
        sizes = np.array([image.shape[:2] for image in pair])
        if self.unequal_pairs == "error":
            scale = whole_multiple(*sizes)
            both = " and ".join(f"{p} is {w}x{h}" for p, (h, w) in zip(paths, sizes, strict=True))
            mend = "To centre each on its own, set dataset.unequal_pairs=centre."
            mend = (
                f"For upscaling, use dataset=image_pairs dataset.scale={scale}." if scale else mend
            )
            raise DataError(f"{both}. {mend}", kind="unequal pair")
        frame = Frame(size=as_size(self.size))
        return list(frame.cut(pair, frame.windows(sizes)))
