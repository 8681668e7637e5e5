"""From examples' numbers to one dense uint8 batch, in NumPy."""

import itertools
from collections.abc import Callable

import numpy as np

from pipelines.arrays import aligned_array
from pipelines.datasets.source import REPAIRED, Example
from pipelines.datasets.splits import Data
from pipelines.errors import DataError, UserError
from pipelines.loading.cache import open_cache
from pipelines.loading.faults import Faults
from pipelines.schema import Batch, Kind

ChooseWindows = Callable[[np.ndarray], np.ndarray]  # from the images' sizes
Substitute = Callable[[int, int], int]  # from the slot in the batch and the attempt
MOST_ATTEMPTS = 1000


class SplitReader:
    def __init__(self, data: Data, split: str, cache: str | bool, faults: Faults) -> None:
        self.split = split
        self.is_train = split == "train"
        self.source = data.splits[split]
        self.schema = data.schema
        self.frame = data.frame_of(split)
        self.faults = faults
        self.cache = open_cache(data, split, cache is True, self._skip) if cache else None
        if self.cache:
            for number in self.cache.bad.tolist():
                self._example(number)
            for number in self.cache.repaired.tolist():
                self._repair(number)

    def empty(self) -> Batch:
        """A batch of no examples: every field's type and shape."""
        size = self.frame.size if self.frame else (0, 0)
        image = np.zeros((0, *size, self.schema.channels), np.uint8)
        batch = dict.fromkeys(self.schema.images, image)
        batch |= {k: np.zeros((0, *shape), np.float32) for k, shape in self.schema.shapes.items()}
        if self.frame is None:
            batch["size"] = np.zeros((0, 2), np.int32)
        return batch | self._columns(np.zeros(0, np.int64))

    def read(
        self, numbers: np.ndarray, windows: ChooseWindows | None, substitute: Substitute | None
    ) -> Batch:
        """Without `substitute`, bad examples are left out."""
        if self.cache and self.cache.dense and windows is None and self._frame_is_whole():
            dense = {name: _taken(rows, numbers) for name, rows in self.cache.dense.items()}
            return dense | self._columns(numbers)
        found = [self._sound(slot, n, substitute) for slot, n in enumerate(numbers.tolist())]
        kept = [pair for pair in found if pair]
        if not kept:
            return self.empty()
        batch = self._stacked([example for _, example in kept], windows)
        return batch | self._columns(np.array([number for number, _ in kept], np.int64))

    def _frame_is_whole(self) -> bool:
        return self.frame is not None and self.frame.extent == self.frame.size == self.schema.size

    def _columns(self, numbers: np.ndarray) -> Batch:
        columns = {name: column[numbers] for name, column in self.source.columns.items()}
        return columns | {"index": numbers}

    def _sound(
        self, slot: int, number: int, substitute: Substitute | None
    ) -> tuple[int, Example] | None:
        for attempt in itertools.count():
            if example := self._example(number):
                return number, example
            if substitute is None:
                break
            if attempt == MOST_ATTEMPTS:
                raise UserError(f"No example of {self.split} loads. Run `pipelines check`.")
            number = substitute(slot, attempt)
        return None

    def _example(self, number: int) -> Example | None:
        if self.cache and (example := self.cache.get(number)):
            return example
        try:
            example = self.source.get(number)
        except DataError as fault:
            self._skip(number, fault)
            return None
        if REPAIRED in example:
            self._repair(number)
        return example

    def _skip(self, number: int, fault: DataError) -> None:
        self.faults.skip(self.split, number, fault)

    def _repair(self, number: int) -> None:
        self.faults.repair(f"{self.split} {number}", self.source.place(number))

    def _stacked(self, examples: list[Example], choose: ChooseWindows | None) -> Batch:
        fields = {name: [example[name] for example in examples] for name in self.schema.images}
        sizes = np.array([image.shape[:2] for image in fields[self.schema.images[0]]])
        batch: Batch = {
            name: np.array([example[name] for example in examples], np.float32)
            for name in self.schema.shapes
        }
        if self.frame is None:
            padded = {name: _padded(images, sizes.max(axis=0)) for name, images in fields.items()}
            return batch | padded | {"size": sizes.astype(np.int32)}
        windows = (choose or self.frame.windows)(sizes)
        for name in self.schema.named(Kind.POINTS):
            corners, extents = windows[:, None, 1::-1], windows[:, None, :1:-1]
            moved = (batch[name] * sizes[:, None, ::-1] - corners) / extents
            batch[name] = moved.astype(np.float32)
        return batch | {name: self.frame.cut(images, windows) for name, images in fields.items()}


def _taken(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    batch = aligned_array((len(numbers), *rows.shape[1:]), rows.dtype)
    return rows.take(numbers, axis=0, out=batch, mode="clip")  # any other mode buffers


def _padded(images: list[np.ndarray], size: np.ndarray) -> np.ndarray:
    batch = np.zeros((len(images), *size, images[0].shape[-1]), np.uint8)
    for slot, image in zip(batch, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    return batch
