"""The tf.data pipeline: it maps over step numbers, and builds a whole batch in each call."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import tensorflow as tf

from pipelines.core.errors import UserError
from pipelines.core.fields import Kind
from pipelines.core.schema import Batch, Schema
from pipelines.core.settings import LoaderSettings
from pipelines.datasets.splits import Data
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.device_stage import DeviceStage
from pipelines.loading.exit_gate import exit_gate
from pipelines.loading.reader import SplitReader
from pipelines.loading.sampler import Sampler
from pipelines.system.arrays import on_host
from pipelines.system.parallel import cores
from pipelines.transforms.base import Transform
from pipelines.transforms.chain import Chain
from pipelines.transforms.draw import Draw
from pipelines.transforms.framing import Crop

log = logging.getLogger(__name__)
MOST_LOOKED_AT = 4096
ENDLESS = 1 << 62
MOST_BATCHES_AT_ONCE = 16  # which bounds the memory; further cores share each batch's loads


class Pipeline:
    def __init__(
        self,
        data: Data,
        transforms: Mapping[str, Transform | Crop],
        *,
        batch_size: int,
        seed: int,
        settings: LoaderSettings,
    ) -> None:
        self.data = data
        self.batch_size = batch_size
        self.seed = seed
        self.settings = settings
        self.schema = as_the_task_sees_it(data.schema, settings)
        self.augmented = Chain(
            data.dataset.own_transforms() | dict(transforms), self._schema_of("train")
        )
        self.augmented.crop = self.augmented.crop or data.dataset.training_crop()
        for name, reason in self.augmented.dropped.items():
            log.warning("%s is left out: %s.", name, reason)
        self.bad_examples = BadExamples(
            settings, {name: source.count for name, source in data.splits.items()}
        )
        self._balanced = None
        if settings.balance:
            if not self.schema.class_field:
                raise UserError("loader.balance=true needs data with one class an example.")
            self._balanced = data.splits["train"].columns[self.schema.class_field]
        self._readers: dict[str, SplitReader] = {}
        self._failure: UserError | None = None
        self._gate = exit_gate()
        # Traced once: each new dataset takes a second, and a megabyte that is never returned.
        self._batch_at = tf.function(
            lambda step: next(iter(self.batches("train", start_step=step))), autograph=False
        )

    def count(self, split: str) -> int:
        if split not in self.data.splits:
            raise UserError(
                f"This data has no {split!r} split, only {', '.join(self.data.splits)}."
            )
        return self.data.splits[split].count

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
        batch of another split. `boxes` adds each example's real part of the frame. With a
        `stage`, the batches are left for it to finish. `only` picks examples by their numbers.
        """
        training = split == "train"
        count = self.count(split) if only is None else len(only)
        worker, workers = shard
        size = self.batch_size if training else self.settings.val_batch_size or self.batch_size
        end = ENDLESS if training and epochs is None else count * (1 if epochs is None else epochs)
        own = self.data.dataset.own_transforms() if training else {}
        chain = self.augmented if training and augment else Chain(own, self._schema_of(split))
        if training:
            share = self._share_of_batch(workers, chain)
            firsts = tf.data.Dataset.range(start_step * size + worker * share, end, size)
        else:
            share = size
            firsts = tf.data.Dataset.range((start_step + worker) * size, end, size * workers)
        reader, is_kept = self.reader(split), bool(stage and stage.kept)
        sampler = Sampler(
            count,
            self.seed,
            training and self.settings.shuffle,
            self._balanced if training else None,
            only,
        )

        def make(first: tf.Tensor) -> Batch:
            always_full = end == ENDLESS
            taken = tf.constant(share, tf.int64) if always_full else tf.minimum(end - first, share)
            draw = Draw(self.seed, first, taken, epoch_size=count)
            rows = share if always_full else None
            batch = self._read(reader, sampler, chain.crop, draw, rows, boxes, is_kept)
            for name in self.schema.named(Kind.ONE_HOT):
                batch[name] = tf.one_hot(batch[name], self.schema.class_slots)
            return stage.start(batch, draw) if stage else chain(batch, draw)

        def make_on_host(first: tf.Tensor) -> Batch:
            with on_host():
                return make(first)

        batches = firsts.map(
            tf.autograph.experimental.do_not_convert(make_on_host),
            num_parallel_calls=min(cores() + 1, MOST_BATCHES_AT_ONCE),
            deterministic=True,
        )
        if not training and self.settings.on_bad_file == "skip":
            batches = batches.filter(lambda batch: tf.size(batch["index"]) > 0)
        options = tf.data.Options()
        # Batches run side by side instead, so no sum's order depends on the thread count.
        options.threading.max_intra_op_parallelism = 1
        # Reading calls Python, which must not wait for a thread that the model holds.
        options.threading.private_threadpool_size = min(cores(), MOST_BATCHES_AT_ONCE)
        # There is nothing to tune, and the tuner's thread can take a minute to stop.
        options.autotune.enabled = False
        return batches.prefetch(2).with_options(options)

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
        known = self.data.splits["train"].columns.get(field)
        return (
            self.first_examples(field, min(MOST_LOOKED_AT, self.count("train")))
            if known is None
            else known
        )

    def reader(self, split: str) -> SplitReader:
        """The first call for a split fills its cache."""
        source = self.data.splits[split]
        split = next(name for name, other in self.data.splits.items() if other is source)
        if split not in self._readers:
            self._readers[split] = SplitReader(
                self.data, split, self.settings.cache, self.bad_examples
            )
        return self._readers[split]

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        """tf.data wraps what a reader raises in its own error, traceback and all."""
        try:
            yield
        except tf.errors.OpError:
            if self._failure is None:
                raise
            raise self._failure from None

    def _schema_of(self, split: str) -> Schema:
        frame = self.data.frame_of(split)
        return replace(self.schema, size=frame.size if frame else None)

    def _share_of_batch(self, workers: int, chain: Chain) -> int:
        mixes = workers > 1 and chain.mixes
        if self.batch_size % (2 * workers if mixes else workers):
            pairs = " in whole pairs, as mixing needs" if mixes else ""
            raise UserError(
                f"batch_size={self.batch_size} does not divide among {workers} workers{pairs}."
            )
        return self.batch_size // workers

    def _read(
        self,
        reader: SplitReader,
        sampler: Sampler,
        crop: Crop | None,
        draw: Draw,
        rows: int | None,
        boxes: bool,
        is_kept: bool,
    ) -> Batch:
        empty = reader.columns(np.zeros(0, np.int64)) if is_kept else reader.empty(boxes)
        threads = math.ceil(cores() / MOST_BATCHES_AT_ONCE)

        def read(first: int, count: int, uniform: np.ndarray) -> list[np.ndarray]:
            def substitute(slot: int, attempt: int) -> int:
                return sampler.substitute(int(first) + slot, attempt)

            numbers = sampler.indices(int(first), int(count))
            if is_kept:
                return list(reader.columns(numbers).values())
            try:
                batch = reader.read(
                    numbers, crop, uniform, substitute if reader.is_train else None, threads
                )
            except UserError as failure:
                self._failure = self._failure or failure
                raise
            return [batch[name] for name in empty]

        uniform = (
            draw.fork("crop").uniform(shape=[crop.uniforms]) if crop else tf.zeros([draw.count, 0])
        )
        types = [tf.string if v.dtype.kind in "OU" else v.dtype for v in empty.values()]
        values = self._gate.call(read, [draw.first, draw.count, uniform], types)
        return {
            name: tf.ensure_shape(value, [rows, *(side or None for side in like.shape[1:])])
            for (name, like), value in zip(empty.items(), values, strict=True)
        }


def as_the_task_sees_it(schema: Schema, settings: LoaderSettings) -> Schema:
    if settings.images_are_targets:
        targets = dict.fromkeys(schema.named(Kind.INPUT), Kind.TARGET)
        schema = replace(schema, kinds=schema.kinds | targets)
    return replace(schema, normalization=settings.normalization or schema.normalization)
