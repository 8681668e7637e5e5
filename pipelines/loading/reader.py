"""Reads the examples of one split into NumPy batches, from the cache or from their files.

An example is identified in three ways here: by its *index* in the split, by its *row* in the table
of examples, and by its *position* in a batch or in the cache.
"""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipelines.core import Batch, Crop, DataError, Example, UserError, parallel
from pipelines.core.arrays import allocate_aligned_array
from pipelines.core.fields.points import FRAME_EXTENT
from pipelines.data.data import Data
from pipelines.data.examples import REAL_BOX, REPAIRED
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.cache import HEIGHT, Cache
from pipelines.loading.stacking import (
    PartialBatch,
    crop_from_cache,
    merge_partial_batches,
    stack_examples,
)
from pipelines.loading.workers import WorkerJob, Workers

# Takes a bad example's position in the batch and an attempt number, and returns another index.
SubstituteChooser = Callable[[int, int], int]
# Takes a loaded example and its name, and returns the changed example.
ExampleTransform = Callable[[Example, str], Example]

MAX_SUBSTITUTE_ATTEMPTS = 1000


@dataclass(eq=False)
class SplitReader:
    """Reads batches of one split, cropped to the frame but not yet augmented. It is thread-safe."""

    data: Data
    split: str
    cache: Cache | None
    bad_examples: BadExamples
    workers: Workers
    # This is applied to each example before the crop, and always in the main process.
    example_transform: ExampleTransform | None = None

    def __post_init__(self) -> None:
        """Look up the split's rows, frame and label columns, and prepare the workers' job."""
        data = self.data
        self.rows = data.splits[self.split]
        self.schema = data.schema
        self.frame = data.get_frame(self.split)
        self._columns = {name: data.get_column(self.split, name) for name in data.table.columns}
        self._worker_job = WorkerJob(data, stack_examples)
        self._reopen_lock = threading.Lock()

        if self.cache:
            self._cache_positions = np.searchsorted(self.cache.rows, self.rows)
            self._report_cached_problems(self.cache)

    def make_empty_batch(self, with_real_boxes: bool = True) -> Batch:
        """Return a batch of zero examples, which shows the dtype and the shape of every field.

        `with_real_boxes` includes the fields that only scoring needs, such as the unpadded region.
        """
        size = self.frame.size if self.frame else (0, 0)
        batch: Batch = {
            name: np.zeros((0, *field.get_shape(size)), field.stored_type)
            for name, field in self.schema.loaded_fields.items()
        }
        if with_real_boxes:
            batch[REAL_BOX] = np.zeros((0, 4), np.float32)
        else:
            batch.pop(FRAME_EXTENT, None)
        if self.frame is None:
            batch["size"] = np.zeros((0, 2), np.int32)
        return batch | self.read_columns(np.zeros(0, np.int64))

    def read(
        self,
        indices: np.ndarray,
        crop: Crop | None,
        crop_draws: np.ndarray,
        choose_substitute: SubstituteChooser,
        num_threads: int,
    ) -> Batch:
        """Return the batch of the examples with these indices.

        `crop_draws` is [len(indices), crop.num_uniforms], the crop's random numbers. If bad
        examples may be skipped, they are replaced in train and left out in any other split.
        """
        self._ensure_cache_intact(indices)
        if crop is None:
            dense_arrays = self._get_dense_arrays()
            if dense_arrays:
                return self._gather_dense_batch(dense_arrays, indices)

        loaded_indices = indices.copy()  # A substitute's index replaces that of a bad example.

        def read_chunk(positions: np.ndarray) -> list[PartialBatch]:
            """Load one part of a batch, in a worker if possible and otherwise in this thread."""
            with self.workers.measure_load():
                chunk_indices = indices[positions]
                chunk_draws = crop_draws[positions]
                worker_done, worker_batch = self._read_in_worker(chunk_indices, crop, chunk_draws)
                if len(worker_done) == len(positions):
                    return [(positions, worker_batch)]

                patches = self._read_cached_patches(chunk_indices, crop, chunk_draws)
                if patches:
                    return [(positions, patches)]

                # Load in this thread whatever no worker has loaded.
                remaining = np.delete(positions, worker_done)
                examples = []
                for position in remaining.tolist():
                    loaded_indices[position], example = self._load_or_substitute(
                        position, int(indices[position]), choose_substitute
                    )
                    examples.append(example)
                local_done, local_batch = stack_examples(
                    self.data, examples, self.frame, crop, crop_draws[remaining]
                )
            return [(positions[worker_done], worker_batch), (remaining[local_done], local_batch)]

        # Without a frame, images are padded to the largest of the whole batch, so it is not split.
        num_threads = min(num_threads, len(indices)) if self.frame else 1
        all_positions = np.arange(len(indices))
        chunks = np.array_split(all_positions, num_threads) if num_threads > 1 else [all_positions]
        all_parts = itertools.chain.from_iterable(
            parallel.map_in_threads(read_chunk, chunks, num_threads)
        )
        parts = [(positions, batch) for positions, batch in all_parts if batch]
        if not parts:
            return self.make_empty_batch()

        filled_positions = np.sort(np.concatenate([positions for positions, _ in parts]))
        return merge_partial_batches(parts) | self.read_columns(loaded_indices[filled_positions])

    def read_whole_split(self, max_bytes: int | None) -> Batch:
        """Return the loaded fields of all the split's examples as one batch.

        Return {} unless the cache has them at their final size and they fit in `max_bytes`.
        """
        example_bytes = sum(array[0].nbytes for array in self._get_dense_arrays().values())
        num_bytes = example_bytes * len(self.rows)
        if not num_bytes or (max_bytes and num_bytes > max_bytes):
            return {}

        self._ensure_cache_intact(np.arange(len(self.rows)))
        return {
            name: array[self._cache_positions]
            for name, array in self._get_dense_arrays().items()
            if name != FRAME_EXTENT
        }

    def read_columns(self, indices: np.ndarray) -> Batch:
        """Return these examples' fields that need no loading, such as labels, and their `index`."""
        batch = {name: column[indices] for name, column in self._columns.items()}
        return batch | {"index": indices}

    def _report_cached_problems(self, cache: Cache) -> None:
        """Report the split's examples that were bad or repaired when the cache was filled."""
        is_bad = cache.stored.sizes[self._cache_positions, HEIGHT] == 0
        for index in np.flatnonzero(is_bad).tolist():
            self._load_example(index)  # The cache does not store errors, so meet this one again.
        for index in np.flatnonzero(cache.is_repaired[self._cache_positions]).tolist():
            self._record_repair(index)

    def _get_dense_arrays(self) -> dict[str, np.ndarray]:
        """Return each field's array in the cache, or {} if the examples need any processing."""
        if not self.cache or not self.frame or self.example_transform:
            return {}
        if self.frame.window_size == self.frame.size == self.schema.size:
            return self.cache.dense_arrays
        return {}

    def _gather_dense_batch(
        self, dense_arrays: dict[str, np.ndarray], indices: np.ndarray
    ) -> Batch:
        """Return the batch of these examples, copied from the cache in one call per field."""
        cache_positions = self._cache_positions[indices]
        batch = {name: _gather_rows(array, cache_positions) for name, array in dense_arrays.items()}
        real_boxes = np.full((len(indices), 4), [0, 0, *self.schema.fixed_size], np.float32)
        return {REAL_BOX: real_boxes} | batch | self.read_columns(indices)

    def _read_cached_patches(
        self, indices: np.ndarray, crop: Crop | None, crop_draws: np.ndarray
    ) -> Batch | None:
        """Return these examples' crops straight from the cache, or None if that is not possible."""
        if not (crop and self.frame and self.cache) or self.example_transform:
            return None
        cache_positions = self._cache_positions[indices]
        return crop_from_cache(
            self.data, self.cache.stored, cache_positions, self.frame, crop, crop_draws
        )

    def _ensure_cache_intact(self, indices: np.ndarray) -> None:
        """Verify these examples in the cache, and reopen or rebuild it until they are valid."""
        cache = self.cache
        while cache and not cache.is_intact(self._cache_positions[indices]):
            with self._reopen_lock:
                if self.cache is cache:  # Otherwise another thread has already reopened it.
                    self.cache = cache.reopen()
            cache = self.cache

    def _read_in_worker(
        self, indices: np.ndarray, crop: Crop | None, crop_draws: np.ndarray
    ) -> PartialBatch:
        """Read examples in a worker process, and return the part that loaded without a problem.

        The positions are relative to `indices`. The part is empty if no worker can be used.
        """
        nothing_read: PartialBatch = (np.zeros(0, int), {})
        if not self.workers.count or self.example_transform:
            return nothing_read

        cached = self.cache.stored.take(self._cache_positions[indices]) if self.cache else None
        part = self.workers.run(
            self._worker_job, self.rows[indices], self.frame, crop, crop_draws, cached=cached
        )
        if part is None:
            return nothing_read

        # Without a frame, the padding depends on every image, so an incomplete batch is of no use.
        positions, batch = part
        if not self.frame and len(positions) != len(indices):
            return nothing_read
        return positions, batch

    def _load_or_substitute(
        self, position: int, index: int, choose_substitute: SubstituteChooser
    ) -> tuple[int, Example | None]:
        """Load the example for one position of a batch, and return its index and the example.

        In train, a bad example is replaced by another. In any other split, it is returned as None.
        """
        for attempt in itertools.count():
            example = self._load_example(index)
            if example:
                if self.example_transform:
                    name = self.data.table.names[self.rows[index]]
                    example = self.example_transform(example, name)
                return index, example

            if self.split != "train":
                break
            if attempt == MAX_SUBSTITUTE_ATTEMPTS:
                raise UserError(
                    f"No example of {self.split} loads. Run `pipelines check` to list the errors."
                )
            index = choose_substitute(position, attempt)
            self._ensure_cache_intact(np.array([index]))
        return index, None

    def _load_example(self, index: int) -> Example | None:
        """Return one example, from the cache or else from its files.

        Return None for a bad example that may be skipped, and raise UserError for one that may not.
        """
        if self.cache:
            cached = self.cache.stored.read_example(self._cache_positions[index], self.data.images)
            if cached:
                return cached

        try:
            example = self.data.load(self.rows[index])
        except DataError as error:
            self.bad_examples.skip(self.split, index, error)
            return None
        if REPAIRED in example:
            self._record_repair(index)
        return example

    def _record_repair(self, index: int) -> None:
        """Record that an example's image is truncated, and that its readable part is used."""
        location = self.data.table.get_location(self.rows[index])
        self.bad_examples.record_repair(f"{self.split} {index}", location)


def _gather_rows(array: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return `array[positions]` in aligned memory, which TensorFlow can use without a copy."""
    batch = allocate_aligned_array((len(positions), *array.shape[1:]), array.dtype)
    # In the default mode, NumPy would write to a temporary buffer first.
    return array.take(positions, axis=0, out=batch, mode="clip")
