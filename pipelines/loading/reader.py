"""From examples' numbers to one dense uint8 batch, in NumPy."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipelines.core.errors import DataError, UserError
from pipelines.core.fields import FieldSpec, Kind
from pipelines.core.schema import Batch
from pipelines.datasets.source import BOX, ORIGINAL, REPAIRED, Example, size_of
from pipelines.datasets.splits import Data
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.cache import open_cache
from pipelines.system import parallel
from pipelines.system.arrays import aligned_array
from pipelines.transforms.framing import Crop

Substitute = Callable[[int, int], int]  # from the slot in the batch and the attempt
MOST_ATTEMPTS = 1000


class SplitReader:
    def __init__(
        self, data: Data, split: str, cache: str | bool, bad_examples: BadExamples
    ) -> None:
        self.split = split
        self.is_train = split == "train"
        self.source = data.splits[split]
        self.schema = data.schema
        self.late_resize = data.dataset.late_resize
        self.frame = data.frame_of(split)
        self.bad_examples = bad_examples
        self._reopening = threading.Lock()
        self.cache = open_cache(data, split, cache is True, self._skip) if cache else None
        if self.cache:
            for number in self.cache.bad.tolist():
                self._example(number)
            for number in self.cache.repaired.tolist():
                self._repair(number)

    def empty(self, boxes: bool = True) -> Batch:
        """A batch of no examples: every field's type and shape."""
        size = self.frame.size if self.frame else (0, 0)
        framed = replace(self.schema, size=size)
        batch = {name: np.zeros((0, *framed.shape_of(name)), np.uint8) for name in framed.images}
        batch |= {k: np.zeros((0, *shape), np.float32) for k, shape in self.schema.shapes.items()}
        if boxes:
            batch[BOX] = np.zeros((0, 4), np.float32)
        if self.frame is None:
            batch["size"] = np.zeros((0, 2), np.int32)
        return batch | self.columns(np.zeros(0, np.int64))

    def read(
        self,
        numbers: np.ndarray,
        crop: Crop | None,
        uniform: np.ndarray,
        substitute: Substitute | None,
        threads: int,
    ) -> Batch:
        """`uniform` has the crop's draws. Without `substitute`, bad examples are left out."""
        self._check_cache(numbers)
        if self.cache and self.cache.dense and crop is None and self._frame_is_whole():
            dense = {name: _taken(rows, numbers) for name, rows in self.cache.dense.items()}
            box = np.broadcast_to(
                np.array([0, 0, *self.schema.fixed_size], np.float32), (len(numbers), 4)
            )
            return {BOX: box} | dense | self.columns(numbers)

        def read_slots(slots: np.ndarray) -> Batch:
            found = [
                self._readable(slot, int(numbers[slot]), substitute) for slot in slots.tolist()
            ]
            if not (kept := [pair for pair in found if pair]):
                return self.empty()
            batch = self._stacked([example for _, example in kept], crop, uniform[slots])
            return batch | self.columns(np.array([number for number, _ in kept], np.int64))

        # Padding is to the largest image of the whole batch.
        threads = min(threads, len(numbers)) if self.frame else 1
        parts = parallel.spread(
            read_slots, np.array_split(np.arange(len(numbers)), threads), threads
        )
        return (
            parts[0]
            if threads == 1
            else {k: np.concatenate([p[k] for p in parts]) for k in parts[0]}
        )

    def whole(self, most_bytes: int | None) -> Batch:
        """Every example's loaded fields, if the cache has them at their final size."""
        if not (self.cache and self.cache.dense and self._frame_is_whole()):
            return {}
        if most_bytes and sum(rows.nbytes for rows in self.cache.dense.values()) > most_bytes:
            return {}
        self._check_cache(np.arange(self.source.count))
        return self.cache.dense

    def columns(self, numbers: np.ndarray) -> Batch:
        """The fields that are known without loading."""
        columns = {name: column[numbers] for name, column in self.source.columns.items()}
        return columns | {"index": numbers}

    def _check_cache(self, numbers: np.ndarray) -> None:
        while (cache := self.cache) and not cache.is_intact(numbers):
            with self._reopening:
                if self.cache is cache:
                    self.cache = cache.reopened()

    def _frame_is_whole(self) -> bool:
        return self.frame is not None and self.frame.extent == self.frame.size == self.schema.size

    def _readable(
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
            self._check_cache(np.array([number]))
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
        self.bad_examples.skip(self.split, number, fault)

    def _repair(self, number: int) -> None:
        self.bad_examples.repair(f"{self.split} {number}", self.source.place(number))

    def _stacked(self, examples: list[Example], crop: Crop | None, uniform: np.ndarray) -> Batch:
        fields = {name: [example[name] for example in examples] for name in self.schema.images}
        specs = self.schema.fields
        sizes = np.array([size_of(example, self.schema) for example in examples])
        batch: Batch = {
            name: np.array([example[name] for example in examples], np.float32)
            for name in self.schema.shapes
        }
        if self.frame is None:
            padded = {k: _padded(v, sizes.max(axis=0), specs[k]) for k, v in fields.items()}
            batch.setdefault(BOX, np.hstack([0 * sizes, sizes]).astype(np.float32))
            return batch | padded | {"size": sizes.astype(np.int32)}
        if self.late_resize:
            originals = np.array([example[ORIGINAL] for example in examples])
            is_relative = crop and crop.is_relative
            sizes = originals[:, :2] if is_relative else self.late_resize.size_for(originals[:, :2])
        windows = crop.windows(uniform, sizes, self.frame) if crop else self.frame.windows(sizes)
        batch.setdefault(BOX, self.frame.real_boxes(sizes, windows).astype(np.float32))
        for name in self.schema.named(Kind.POINTS):
            corners, extents = windows[:, None, 1::-1], windows[:, None, :1:-1]
            moved = (batch[name] * sizes[:, None, ::-1] - corners) / extents
            batch[name] = moved.astype(np.float32)
        if self.late_resize:
            return batch | {
                "image": self.frame.cut_from_originals(fields["image"], originals, sizes, windows)
            }
        return batch | {k: self.frame.cut(v, windows, specs[k]) for k, v in fields.items()}


def _taken(rows: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    batch = aligned_array((len(numbers), *rows.shape[1:]), rows.dtype)
    return rows.take(numbers, axis=0, out=batch, mode="clip")  # any other mode buffers


def _padded(images: list[np.ndarray], size: np.ndarray, spec: FieldSpec) -> np.ndarray:
    batch = np.full((len(images), *size * spec.scale, images[0].shape[-1]), spec.fill, np.uint8)
    for slot, image in zip(batch, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    return batch
