"""Extended depth of field: lists of a blurred input and its sharp target."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from pipelines.core import DataError, Example, Frame, report
from pipelines.core.fields import Image, Kind, NormalizationName
from pipelines.datasets.base import PatchDataset, Side, as_size
from pipelines.datasets.examples import BOX, Examples
from pipelines.datasets.image_pairs import INPUT_WORDS, TARGET_WORDS, whole_multiple
from pipelines.datasets.layouts.lists import ListDataset
from pipelines.io.cells import bad_line

ROWS_JUDGED = 100
ORDER_MEND = "Say which it is: dataset.first_column=target, or input."


@dataclass(frozen=True, kw_only=True)
class EdofPairs(ListDataset, PatchDataset):
    fields: ClassVar = {"input": Kind.INPUT, "target": Kind.TARGET, "path": Kind.TEXT}
    list_endings: ClassVar = ("_pair.lst", "_pair_tf.lst")

    normalization: NormalizationName = "vgg"
    size: Side = 224
    train_size: Side | None = None
    unequal_pairs: Literal["error", "centre"] = "error"
    whole_images: bool = False
    first_column: Literal["input", "target"] | None = None

    def list_examples(self, root: Path) -> Examples:
        lists = self.lists_in(root)
        check = _check_header if self.first_column is None else lambda header: None
        table, rows = self.read_lists(root, lists, check, paths=2, ends_with_a_name=True)
        for own in (
            np.flatnonzero(rows.owners == at)[:ROWS_JUDGED] for at in range(len(rows.tables))
        ):
            swapped = sum(_are_swapped(*(part[row] for part in table.files)) for row in own)
            if self.first_column is None and 2 * swapped > len(own):
                report(table.fault(own[0], f"by their names, the target comes first. {ORDER_MEND}"))
        if self.first_column == "target":
            paths = table.files[1]
            table = replace(table, files=table.files[::-1], names=paths).with_columns(path=paths)
        return replace(table, shapes={BOX: (4,)} if self.unequal_pairs == "centre" else {})

    def load_example(self, examples: Examples, row: int) -> Example:
        paths = [examples.path(row, part) for part in (0, 1)]
        pair = list(map(self.decoder.decode, paths))
        real = {BOX: self._shared_box(pair)} if self.unequal_pairs == "centre" else {}
        small, large = pair if pair[0].shape == pair[1].shape else self._centred(pair, paths)
        fitted = self.decode_and_fit(small, "input"), self.decode_and_fit(large, "target")
        return real | {"input": fitted[0], "target": fitted[1]}

    def training_frame(self, frame: Frame) -> Frame:
        return replace(frame, size=as_size(self.train_size or self.size))

    def _shared_box(self, pair: list[np.ndarray]) -> np.ndarray:
        """Where both images have real pixels once each is centred in the frame."""
        sizes, frame = np.array([image.shape[:2] for image in pair]), Frame(size=as_size(self.size))
        if self.whole_images and pair[0].shape == pair[1].shape:
            return np.array([0, 0, *sizes[0]])
        boxes = frame.view(sizes).real_boxes()
        return np.concatenate([boxes[:, :2].max(axis=0), boxes[:, 2:].min(axis=0)])

    def _centred(self, pair: list[np.ndarray], paths: list[str]) -> list[np.ndarray]:
        sizes = np.array([image.shape[:2] for image in pair])
        if self.unequal_pairs == "error":
            scale = whole_multiple(*sizes)
            both = " and ".join(f"{p} is {w}x{h}" for p, (h, w) in zip(paths, sizes, strict=True))
            mend = "To centre each on its own, set dataset.unequal_pairs=centre."
            if scale:
                mend = f"For upscaling, use dataset=image_pairs dataset.scale={scale}."
            raise DataError(f"{both}. {mend}", kind="unequal pair")
        view = Frame(size=as_size(self.size)).view(sizes)
        return list(Image("input", self.first_image).batched(pair, view))


def _check_header(header: list[str]) -> None:
    if _are_swapped(*header[:2]) or "truth" in header[0].lower():
        raise bad_line(f"the header has {header[0]} first. {ORDER_MEND}")


def _are_swapped(first: str, second: str) -> bool:
    def leaning(name: str) -> int:
        return len(TARGET_WORDS.findall(name)) - len(INPUT_WORDS.findall(name))

    return leaning(first) > leaning(second)
