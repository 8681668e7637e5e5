"""From examples' numbers in a split to one dense batch, in NumPy."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipelines.core import Batch, Crop, DataError, Example, UserError, parallel
from pipelines.core.arrays import aligned_array
from pipelines.core.fields.points import EXTENT
from pipelines.data.data import Data
from pipelines.data.examples import BOX, REPAIRED
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.cache import Cache
from pipelines.loading.stacking import Part, cut_patches, joined, stacked
from pipelines.loading.workers import Job, Workers

Substitute = Callable[[int, int], int]  # from the place in the batch and the attempt
Finish = Callable[[Example, str], Example]  # with its name
MOST_ATTEMPTS = 1000


@dataclass(eq=False)
class SplitReader:
    data: Data
    split: str
    cache: Cache | None
    bad_examples: BadExamples
    workers: Workers
    finish: Finish | None = None

    def __post_init__(self) -> None:
        data, split, self._reopening = self.data, self.split, threading.Lock()
        self.rows, self.schema, self.frame = data.splits[split], data.schema, data.frame_of(split)
        self.known = {name: data.column(split, name) for name in data.table.columns}
        self._job = Job(data, stacked)
        if cache := self.cache:
            self.slots = np.searchsorted(cache.rows, self.rows)
            for number in np.flatnonzero(cache.stored.sizes[self.slots, 0] == 0).tolist():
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
        loaded = numbers.copy()  # with the substitutes

        def read_share(places: np.ndarray) -> list[Part]:
            with self.workers.timed():
                done, clean = self._in_a_worker(numbers[places], crop, uniform[places])
                if len(done) == len(places):
                    return [(places, clean)]
                if patches := self._cached_patches(numbers[places], crop, uniform[places]):
                    return [(places, patches)]
                left, examples = np.delete(places, done), []
                for at in left.tolist():
                    loaded[at], example = self._readable(at, int(numbers[at]), substitute)
                    examples.append(example)
                kept, rest = stacked(self.data, examples, self.frame, crop, uniform[left])
            return [(places[done], clean), (left[kept], rest)]

        # Padding is to the largest image of the whole batch.
        threads = min(threads, len(numbers)) if self.frame else 1
        every = np.arange(len(numbers))
        shares = np.array_split(every, threads) if threads > 1 else [every]
        found = itertools.chain(*parallel.spread(read_share, shares, threads))
        if not (parts := [(places, part) for places, part in found if part]):
            return self.empty()
        places = np.sort(np.concatenate([places for places, _ in parts]))
        return joined(parts) | self.columns(loaded[places])

    def whole(self, most_bytes: int | None) -> Batch:
        """Every example's loaded fields, if the cache has them at their final size."""
        size = sum(rows[0].nbytes for rows in self._dense().values()) * len(self.rows)
        if not size or (most_bytes and size > most_bytes):
            return {}
        self._check_cache(np.arange(len(self.rows)))
        return {name: rows[self.slots] for name, rows in self._dense().items() if name != EXTENT}

    def columns(self, numbers: np.ndarray) -> Batch:
        """The fields that are known without loading."""
        return {name: column[numbers] for name, column in self.known.items()} | {"index": numbers}

    def _dense(self) -> Example:
        is_whole = self.frame and self.frame.extent == self.frame.size == self.schema.size
        return (is_whole and not self.finish and self.cache and self.cache.dense) or {}

    def _cached_patches(
        self, numbers: np.ndarray, crop: Crop | None, uniform: np.ndarray
    ) -> Batch | None:
        if not (crop and self.frame and self.cache) or self.finish:
            return None
        slots = self.slots[numbers]
        return cut_patches(self.data, self.cache.stored, slots, self.frame, crop, uniform)

    def _check_cache(self, numbers: np.ndarray) -> None:
        while (cache := self.cache) and not cache.is_intact(self.slots[numbers]):
            with self._reopening:
                if self.cache is cache:
                    self.cache = cache.reopened()

    def _in_a_worker(self, numbers: np.ndarray, crop: Crop | None, uniform: np.ndarray) -> Part:
        """Those that load cleanly, if there is a worker for them."""
        found = None
        if self.workers.count and not self.finish:
            stored = self.cache and self.cache.stored.take(self.slots[numbers])
            how = self.frame, crop, uniform
            found = self.workers.run(self._job, self.rows[numbers], *how, stored=stored)
        is_usable = found and (self.frame or len(found[0]) == len(numbers))
        return found if found and is_usable else (np.zeros(0, int), {})

    def _readable(self, at: int, number: int, substitute: Substitute) -> tuple[int, Example | None]:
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
        return number, None

    def _example(self, number: int) -> Example | None:
        if self.cache and (example := self.cache.stored.get(self.slots[number], self.data.images)):
            return example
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


def _taken(rows: np.ndarray, slots: np.ndarray) -> np.ndarray:
    batch = aligned_array((len(slots), *rows.shape[1:]), rows.dtype)
    return rows.take(slots, axis=0, out=batch, mode="clip")  # any other mode buffers
