"""The tf.data pipeline: it maps over step numbers, and builds a whole batch in each call."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, Crop, DataError, Example, Kind, Schema, UserError, log
from pipelines.core.crops import RareClassCrop
from pipelines.core.parallel import cores
from pipelines.core.runtime import on_host
from pipelines.core.settings import LoaderSettings
from pipelines.data.data import Data
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.cache import Cache, Wish, open_cache
from pipelines.loading.device_stage import DeviceStage
from pipelines.loading.exit_gate import exit_gate
from pipelines.loading.reader import SplitReader
from pipelines.loading.sampler import Sampler
from pipelines.loading.workers import Workers
from pipelines.transforms.base import Transform
from pipelines.transforms.chain import Chain
from pipelines.transforms.draw import Draw

MOST_LOOKED_AT = 4096
FEW_WITH_RARE = 1 / 3  # of the examples; those are then drawn as often as all the others
ENDLESS = 1 << 62
MOST_BATCHES_AT_ONCE = 16  # which bounds the memory; further cores share each batch's loads


@dataclass(eq=False, repr=False)
class Pipeline:
    data: Data
    transforms: Mapping[str, Transform | Crop]
    batch_size: int
    seed: int
    settings: LoaderSettings
    fills_cache: bool = True  # or else it uses only what is filled already

    def __post_init__(self) -> None:
        data, counts = self.data, {name: len(rows) for name, rows in self.data.splits.items()}
        self.schema = as_the_task_sees_it(data.schema, self.settings)
        transforms = data.dataset.degradations() | dict(self.transforms)
        self.augmented = Chain(transforms, self._schema_of("train"))
        self.augmented.crop = self.augmented.crop or data.geometry.training_crop
        for name, reason in self.augmented.dropped.items():
            log.warning("%s is left out: %s.", name, reason)
        for name, step in self.augmented.steps.items():
            if part := step.left_out(self.schema):
                log.warning("%s leaves out %s.", name, part)
        self.bad_examples = BadExamples(self.settings, counts)
        self.bad_examples.skipped.update(data.skipped)
        if self.settings.balance and not (self.schema.class_field or "tags" in data.table.columns):
            raise UserError("loader.balance=true needs data with classes or tags.")
        self._gate = exit_gate()  # first, so that it closes after the workers
        self.workers = Workers(self.settings.workers)
        # Two for each worker, so that none waits while its last batch is augmented.
        self._at_once = min(max(cores() + 1, 2 * self.workers.most), MOST_BATCHES_AT_ONCE)
        self._of_train: list[Cache | None] = []  # once it has been opened
        self._readers: dict[str, SplitReader] = {}
        self._failure: UserError | None = None
        # Traced once: each new dataset takes a second, and a megabyte that is never returned.
        self._batch_at = tf.function(
            lambda step: next(iter(self.batches("train", start_step=step))), autograph=False
        )

    def count(self, split: str) -> int:
        if split not in (splits := self.data.splits):
            raise UserError(f"This data has no {split!r} split, only {', '.join(splits)}.")
        return len(splits[split])

    def size_of(self, split: str) -> int:
        """Of its batches."""
        return (split != "train" and self.settings.val_batch_size) or self.batch_size

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.count("train") / self.batch_size)

    def batches(
        self,
        split: str,
        *,
        start_step: int = 0,
        epochs: int | None = None,
        augment: bool = True,
        shard: tuple[int, int] = (0, 1),
        boxes: bool = False,
        stage: DeviceStage | None = None,
        only: np.ndarray | None = None,
    ) -> tf.data.Dataset:
        """Training batches are endless unless `epochs` is given; other splits are one pass.

        With shard=(i, n), worker i of n gets its slice of each training batch, or every nth
        batch of another split. `boxes` adds what scoring needs of the frame. With a
        `stage`, the batches are left for it to finish. `only` picks examples by their numbers.
        """
        training = split == "train"
        count = self.count(split) if only is None else len(only)
        worker, workers = shard
        size = self.size_of(split)
        end = ENDLESS if training and epochs is None else count * (1 if epochs is None else epochs)
        own = self.data.dataset.degradations() if training else {}
        chain = self.augmented if training and augment else Chain(own, self._schema_of(split))
        if training:
            share = self._share_of_batch(workers, chain)
            firsts = tf.data.Dataset.range(start_step * size + worker * share, end, size)
        else:
            share = size
            firsts = tf.data.Dataset.range((start_step + worker) * size, end, size * workers)
        reader = self.reader(split)
        # A device that holds the whole set is sent no pixels.
        empty = reader.columns(np.zeros(0, int)) if stage and stage.kept else reader.empty(boxes)
        sampler = self.sampler(split, only)

        @tf.autograph.experimental.do_not_convert
        def make(first: tf.Tensor) -> Batch:
            with on_host():
                rows = share if end == ENDLESS else None
                taken = tf.constant(rows, tf.int64) if rows else tf.minimum(end - first, share)
                draw = Draw(self.seed, first, taken, epoch_size=count)
                batch = self._read(reader, sampler, chain.crop, draw, rows, empty)
                for name in self.schema.named(Kind.ONE_HOT):
                    batch[name] = tf.one_hot(batch[name], self.schema.class_slots)
                return stage.start(batch, draw) if stage else chain(batch, draw)

        batches = firsts.map(make, self._at_once, deterministic=True)
        if not training and self.settings.on_bad_file == "skip":
            batches = batches.filter(lambda batch: tf.size(batch["index"]) > 0)
        options = tf.data.Options()
        # Batches run side by side instead, so no sum's order depends on the thread count.
        options.threading.max_intra_op_parallelism = 1
        # Reading calls Python, which must not wait for a thread that the model holds.
        threads = self._at_once if self.workers.most else min(cores(), self._at_once)
        options.threading.private_threadpool_size = threads
        # There is nothing to tune, and the tuner's thread can take a minute to stop.
        options.autotune.enabled = False
        return batches.prefetch(2).with_options(options)

    def sampler(self, split: str, only: np.ndarray | None = None) -> Sampler:
        settings, training = self.settings, split == "train"
        labels = self.data.balanced_by() if training and settings.balance else None
        if training and settings.shuffle and isinstance(self.augmented.crop, RareClassCrop):
            has_rare = self.data.has_any(split, self.schema.rare_ids)
            labels = has_rare if labels is None and 0 < has_rare.mean() < FEW_WITH_RARE else labels
        return Sampler(self.count(split), self.seed, training and settings.shuffle, labels, only)

    def batch_at(self, step: int) -> Batch:
        """One augmented training batch."""
        self.reader("train")  # a cache cannot be filled while a function is traced
        return dict(self._batch_at(tf.constant(step, tf.int64)))

    def first_examples(self, field: str, count: int, augment: bool = False) -> np.ndarray:
        """One field of the training stream's first examples."""
        batches = self.batches("train", augment=augment).take(math.ceil(count / self.batch_size))
        return np.concatenate([batch[field] for batch in batches])[:count]

    def training_values(self, field: str) -> np.ndarray:
        """Of every example where they are known without loading, and else of the first ones."""
        if field in self.data.table.columns:
            return self.data.column("train", field)
        return self.first_examples(field, min(MOST_LOOKED_AT, self.count("train")))

    def reader(self, split: str) -> SplitReader:
        """The first call for a split fills its cache."""
        rows = self.data.splits[split]
        split = next(name for name, other in self.data.splits.items() if other is rows)
        if split not in self._readers:
            finishes = split != "train" and self.data.dataset.degradations()
            finish = self._degrade if finishes else None
            is_train = split == "train"
            data = self.data.for_training() if is_train else self.data.for_evaluation()
            cache = self._cache_for(data, rows) if self.settings.cache else None
            helpers = self.bad_examples, self.workers
            self._readers[split] = SplitReader(data, split, cache, *helpers, finish)
        return self._readers[split]

    def close(self) -> None:
        """Ends the worker processes now, as a minute's idleness would."""
        self.workers.close()

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """tf.data wraps what a reader raises in its own error, traceback and all."""
        try:
            yield
        except tf.errors.OpError:
            if self._failure is None:
                raise
            raise self._failure from None

    def _cache_for(self, data: Data, rows: np.ndarray) -> Cache | None:
        """Train's entry holds its held-out part too, which uses it unless that is reduced there."""
        table, used = data.table, np.concatenate(list(data.splits.values()))
        if set(table.splits[rows]) != {"train"}:
            return self._opened(data, rows)
        if not self._of_train:
            held = np.intersect1d(table.rows_of("train"), used)
            self._of_train.append(self._opened(self.data, held))
        [cache] = self._of_train
        if data is self.data or not cache:
            return cache
        is_reduced = cache.is_reduced[np.isin(cache.rows, rows)].any()
        return self._opened(data, rows) if is_reduced else cache

    def _opened(self, data: Data, rows: np.ndarray) -> Cache | None:
        def on_fault(row: int, fault: DataError) -> None:
            split, own = next(pair for pair in data.splits.items() if row in pair[1])
            self.bad_examples.skip(split, int(np.argmax(own == row)), fault)

        wish: Wish = self.settings.cache
        wish = "if_filled" if wish == "auto" and not self.fills_cache else wish
        return open_cache(data, np.sort(rows), wish, on_fault, self.workers)

    def _degrade(self, example: Example, name: str) -> Example:
        """Drawn by the example's name, so that it is the same in every evaluation."""
        schema = replace(self.schema, size=self.schema.size_of(example))
        for transform in self.data.dataset.degradations().values():
            with on_host():
                drawn = transform.parameters(Draw(0, 0, 1, name), schema)
                batch = {name: example[name][None] for name in schema.loaded}
                changed = transform.apply(batch, drawn, schema)
            example = example | {k: np.asarray(v[0], example[k].dtype) for k, v in changed.items()}
        return example

    def _schema_of(self, split: str) -> Schema:
        frame = self.data.frame_of(split)
        return replace(self.schema, size=frame.size if frame else None)

    def _share_of_batch(self, workers: int, chain: Chain) -> int:
        group = chain.group if workers > 1 else 1
        if self.batch_size % (group * workers):
            whole = f" in whole {'pairs' if group == 2 else 'fours'}, as mixing needs"
            among = f"{workers} workers{whole * (group > 1)}"
            raise UserError(f"batch_size={self.batch_size} does not divide among {among}.")
        return self.batch_size // workers

    def _read(
        self,
        reader: SplitReader,
        sampler: Sampler,
        crop: Crop | None,
        draw: Draw,
        rows: int | None,
        empty: Batch,
    ) -> Batch:
        """The fields that `empty` has."""
        usable = cores()

        def read(first: int, count: int, uniform: np.ndarray) -> list[np.ndarray]:
            def substitute(slot: int, attempt: int) -> int:
                return sampler.substitute(int(first) + slot, attempt)

            numbers = sampler.indices(int(first), int(count))
            if self.schema.images[0] not in empty:
                return list(reader.columns(numbers).values())
            threads = math.ceil((2 * self.workers.count or usable) / MOST_BATCHES_AT_ONCE)
            try:
                batch = reader.read(numbers, crop, uniform, substitute, threads)
            except UserError as failure:
                self._failure = self._failure or failure
                raise
            return [batch[name] for name in empty]

        uniform = tf.zeros([draw.count, 0])
        if crop:
            uniform = draw.fork("crop").uniform(shape=[crop.uniforms])
        types = [tf.string if v.dtype.kind in "OU" else v.dtype for v in empty.values()]
        values = self._gate.call(read, [draw.first, draw.count, uniform], types)
        return {
            name: tf.ensure_shape(value, [rows, *(side or None for side in like.shape[1:])])
            for (name, like), value in zip(empty.items(), values, strict=True)
        }


def as_the_task_sees_it(schema: Schema, settings: LoaderSettings) -> Schema:
    targets = schema.named(Kind.INPUT) if settings.images_are_targets else []
    changed = {name: replace(schema.fields[name], kind=Kind.TARGET) for name in targets}
    of_masks = (spec.classes for spec in schema.fields.values() if spec.holds_ids)
    classes = schema.classes or next(of_masks, ())
    return replace(schema, fields=schema.fields | changed, classes=classes)
