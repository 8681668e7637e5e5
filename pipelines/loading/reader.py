"""From examples' numbers in a split to one dense uint8 batch, in NumPy."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipelines.core import Batch, Crop, DataError, Example, UserError, parallel
from pipelines.core.arrays import aligned_array
from pipelines.core.fields.points import EXTENT
from pipelines.core.geometry import View, padded_view
from pipelines.datasets.data import Data
from pipelines.datasets.examples import BOX, ORIGINAL, REPAIRED
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.cache import Cache

Substitute = Callable[[int, int], int]  # from the place in the batch and the attempt
Finish = Callable[[Example, str], Example]  # with its name
MOST_ATTEMPTS = 1000


@dataclass(eq=False)
class SplitReader:
    data: Data
    split: str
    cache: Cache | None
    bad_examples: BadExamples
    finish: Finish | None = None

    def __post_init__(self) -> None:
        data, split, self._reopening = self.data, self.split, threading.Lock()
        self.rows, self.schema, self.frame = data.splits[split], data.schema, data.frame_of(split)
        self.known = {name: data.column(split, name) for name in data.table.columns}
        if cache := self.cache:
            self.slots = np.searchsorted(cache.rows, self.rows)
            for number in np.flatnonzero(cache.sizes[self.slots, 0] == 0).tolist():
                self._example(number)
            for number in np.flatnonzero(cache.is_repaired[self.slots]).tolist():
                self._repair(number)

    def empty(self, boxes: bool = True) -> Batch:
        """A batch of no examples: every field's type and shape."""
        size, fields = self.frame.size if self.frame else (0, 0), self.schema.loaded.items()
        batch: Batch = {k: np.zeros((0, *own.shape(size)), own.stored_type) for k, own in fields}
        if boxes:
            batch[BOX] = np.zeros((0, 4), np.float32)
        else:
            batch.pop(EXTENT, None)
        if self.frame is None:
            batch["size"] = np.zeros((0, 2), np.int32)
        return batch | self.columns(np.zeros(0, np.int64))

    def read(
        self,
        numbers: np.ndarray,
        crop: Crop | None,
        uniform: np.ndarray,
        substitute: Substitute,
        threads: int,
    ) -> Batch:
        """`uniform` has the crop's draws. Bad examples are replaced in train, else left out."""
        self._check_cache(numbers)
        if crop is None and (dense := self._dense()):
            batch = {name: _taken(rows, self.slots[numbers]) for name, rows in dense.items()}
            box = np.full((len(numbers), 4), [0, 0, *self.schema.fixed_size], np.float32)
            return {BOX: box} | batch | self.columns(numbers)

        def read_part(places: np.ndarray) -> Batch:
            found = [self._readable(at, int(numbers[at]), substitute) for at in places.tolist()]
            if not (kept := [pair for pair in found if pair]):
                return self.empty()
            batch = self._stacked([example for _, example in kept], crop, uniform[places])
            return batch | self.columns(np.array([number for number, _ in kept], np.int64))

        # Padding is to the largest image of the whole batch.
        threads = min(threads, len(numbers)) if self.frame else 1
        shares = np.array_split(np.arange(len(numbers)), threads)
        parts = parallel.spread(read_part, shares, threads)
        if threads == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def whole(self, most_bytes: int | None) -> Batch:
        """Every example's loaded fields, if the cache has them at their final size."""
        size = sum(rows[0].nbytes for rows in self._dense().values()) * len(self.rows)
        if not size or (most_bytes and size > most_bytes):
            return {}
        self._check_cache(np.arange(len(self.rows)))
        return {name: rows[self.slots] for name, rows in self._dense().items()}

    def columns(self, numbers: np.ndarray) -> Batch:
        """The fields that are known without loading."""
        return {name: column[numbers] for name, column in self.known.items()} | {"index": numbers}

    def _dense(self) -> Example:
        is_whole = self.frame and self.frame.extent == self.frame.size == self.schema.size
        return (is_whole and not self.finish and self.cache and self.cache.dense) or {}

    def _check_cache(self, numbers: np.ndarray) -> None:
        while (cache := self.cache) and not cache.is_intact(self.slots[numbers]):
            with self._reopening:
                if self.cache is cache:
                    self.cache = cache.reopened()

    def _readable(self, at: int, number: int, substitute: Substitute) -> tuple[int, Example] | None:
        for attempt in itertools.count():
            if example := self._example(number):
                name = self.data.table.names[self.rows[number]]
                return number, self.finish(example, name) if self.finish else example
            if self.split != "train":
                break
            if attempt == MOST_ATTEMPTS:
                raise UserError(f"No example of {self.split} loads. Run `pipelines check`.")
            number = substitute(at, attempt)
            self._check_cache(np.array([number]))
        return None

    def _example(self, number: int) -> Example | None:
        if self.cache and (example := self.cache.get(self.slots[number])):
            is_due = ORIGINAL in example and not self.data.dataset.late_resize  # train's entry
            return {"image": self.data.dataset.fit(example["image"])} if is_due else example
        try:
            example = self.data.load(self.rows[number])
        except DataError as fault:
            self.bad_examples.skip(self.split, number, fault)
            return None
        if REPAIRED in example:
            self._repair(number)
        return example

    def _repair(self, number: int) -> None:
        self.bad_examples.repair(f"{self.split} {number}", self.data.table.where(self.rows[number]))

    def _stacked(self, examples: list[Example], crop: Crop | None, uniform: np.ndarray) -> Batch:
        view, fields = self._view(examples, crop, uniform), self.schema.loaded.items()
        batch = {name: own.batched([each[name] for each in examples], view) for name, own in fields}
        batch.setdefault(BOX, view.real_boxes().astype(np.float32))
        return batch if self.frame else batch | {"size": view.sizes.astype(np.int32)}

    def _view(self, examples: list[Example], crop: Crop | None, uniform: np.ndarray) -> View:
        originals = None
        if late_resize := self.data.dataset.late_resize:
            originals = np.array([example[ORIGINAL] for example in examples])
            sizes = originals[:, :2]
            sizes = sizes if crop and crop.is_relative else late_resize.size_for(sizes)
        else:
            sizes = np.array(list(map(self.schema.size_of, examples)))
        if self.frame is None:
            return padded_view(sizes)
        windows = crop.windows(uniform, sizes, self.frame) if crop else None
        return self.frame.view(sizes, windows)._replace(originals=originals)


def _taken(rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
    batch = aligned_array((len(slots), *rows.shape[1:]), rows.dtype)
    return rows.take(slots, axis=0, out=batch, mode="clip")  # any other mode buffers
