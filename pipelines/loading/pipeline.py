"""The tf.data input pipeline. It maps over step numbers, and builds a whole batch in each call."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from pipelines.core import Batch, Crop, DataError, Example, Kind, Schema, UserError, log
from pipelines.core.crops import RareClassCrop
from pipelines.core.parallel import count_cores
from pipelines.core.runtime import place_on_host
from pipelines.core.settings import LoaderSettings
from pipelines.data.data import Data
from pipelines.loading.bad_examples import BadExamples
from pipelines.loading.cache import Cache, CacheMode, open_cache
from pipelines.loading.device_stage import DeviceStage
from pipelines.loading.exit_gate import get_exit_gate
from pipelines.loading.reader import SplitReader
from pipelines.loading.sampler import Sampler
from pipelines.loading.workers import Workers
from pipelines.transforms.base import Transform
from pipelines.transforms.chain import Chain
from pipelines.transforms.draw import Draw

ENDLESS = 1 << 62  # The length of a training stream that has no end, in examples.
# At most this many examples are loaded to collect the values of one field.
MAX_EXAMPLES_FOR_VALUES = 4096
# If less than this fraction of the examples has a rare class, those examples are oversampled to
# half of the stream.
OVERSAMPLING_THRESHOLD = 1 / 3
# This bounds the memory use. With more cores, each batch's loading is split among several threads.
MAX_PARALLEL_BATCHES = 16


@dataclass(eq=False, repr=False)
class Pipeline:
    """An input pipeline, which loads, augments and batches the examples of each split."""

    data: Data
    transforms: Mapping[str, Transform | Crop]
    batch_size: int
    seed: int
    settings: LoaderSettings
    fills_cache: bool = True  # If false, loader.cache=auto uses only entries that already exist.

    def __post_init__(self) -> None:
        """Build the schema, the augmentation chain and the record of bad examples."""
        data = self.data
        self.schema = build_task_schema(data.schema, self.settings)
        self.train_chain = self._build_train_chain()

        split_sizes = {split: len(rows) for split, rows in data.splits.items()}
        self.bad_examples = BadExamples(self.settings, split_sizes)
        self.bad_examples.skipped.update(data.skipped)
        if self.settings.balance and not (self.schema.class_field or "tags" in data.table.columns):
            raise UserError("loader.balance=true needs data with classes or tags.")

        # Exit handlers run in reverse order, and the gate must close after the workers.
        self._gate = get_exit_gate()
        self.workers = Workers(self.settings.workers)
        # With two batches for each worker, no worker waits while its last batch is augmented.
        useful_batches = max(count_cores() + 1, 2 * self.workers.max_count)
        self._num_parallel_batches = min(useful_batches, MAX_PARALLEL_BATCHES)

        self._train_cache: Cache | None = None
        self._has_tried_train_cache = False
        self._readers: dict[str, SplitReader] = {}
        self._first_error: UserError | None = None
        # This is traced only once, because each new tf.data.Dataset takes a second to build and
        # leaks a megabyte.
        self._traced_batch_at_step = tf.function(
            lambda step: next(iter(self.batches("train", start_step=step))), autograph=False
        )

    def count(self, split: str) -> int:
        """Return the number of examples in a split. Raise UserError if there is no such split."""
        splits = self.data.splits
        if split not in splits:
            raise UserError(f"This data has no {split!r} split, only {', '.join(splits)}.")
        return len(splits[split])

    def get_batch_size(self, split: str) -> int:
        """Return a split's batch size. Outside train, that is loader.val_batch_size if set."""
        if split != "train" and self.settings.val_batch_size:
            return self.settings.val_batch_size
        return self.batch_size

    @property
    def steps_per_epoch(self) -> int:
        """The number of training examples divided by the batch size, rounded up."""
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
        """Return a split's batches as a tf.data.Dataset of dicts, from batch `start_step` on.

        Train repeats forever unless `epochs` is given, and is augmented unless `augment` is false.
        Any other split is one pass, in order and without augmentation.

        With `shard=(i, n)`, machine i of n gets its slice of each training batch, or every nth
        batch of another split. `boxes` adds the fields that scoring needs, such as the part of
        each image that is not padding. With a `stage`, augmentation is left for it to finish on
        the device. `only` selects examples by their indices in the split.
        """
        is_train = split == "train"
        num_examples = self.count(split) if only is None else len(only)
        if epochs is not None:
            stream_end = num_examples * epochs
        elif is_train:
            stream_end = ENDLESS
        else:
            stream_end = num_examples

        if is_train and augment:
            chain = self.train_chain
        else:
            degradations = self.data.dataset.build_degradations() if is_train else {}
            chain = Chain(degradations, self._build_split_schema(split))

        # Each item of `start_positions` is the stream position of a batch's first example.
        shard_index, num_shards = shard
        batch_size = self.get_batch_size(split)
        if is_train:
            local_batch_size = self._compute_local_batch_size(num_shards, chain)
            first_position = start_step * batch_size + shard_index * local_batch_size
            stride = batch_size
        else:
            local_batch_size = batch_size
            first_position = (start_step + shard_index) * batch_size
            stride = batch_size * num_shards
        start_positions = tf.data.Dataset.range(first_position, stream_end, stride)

        reader = self.get_reader(split)
        if stage and stage.device_set:
            # A device that holds the whole training set is sent no pixels.
            template = reader.read_columns(np.zeros(0, int))
        else:
            template = reader.make_empty_batch(boxes)
        sampler = self.build_sampler(split, only)

        @tf.autograph.experimental.do_not_convert
        def make_batch(start: tf.Tensor) -> Batch:
            """Load, augment and normalize the batch that starts at this position in the stream."""
            with place_on_host():
                # Only an endless stream has no short last batch, and so a static batch size.
                if stream_end == ENDLESS:
                    static_size = local_batch_size
                    size = tf.constant(local_batch_size, tf.int64)
                else:
                    static_size = None
                    size = tf.minimum(stream_end - start, local_batch_size)

                draw = Draw(self.seed, start, size, epoch_size=num_examples)
                batch = self._read_batch(reader, sampler, chain.crop, draw, static_size, template)
                for name in self.schema.get_field_names(Kind.ONE_HOT):
                    batch[name] = tf.one_hot(batch[name], self.schema.num_class_indices)
                return stage.start(batch, draw) if stage else chain(batch, draw)

        batches = start_positions.map(make_batch, self._num_parallel_batches, deterministic=True)
        if not is_train and self.settings.on_bad_file == "skip":
            batches = batches.filter(lambda batch: tf.size(batch["index"]) > 0)
        return batches.prefetch(2).with_options(self._build_tf_data_options())

    def build_sampler(self, split: str, only: np.ndarray | None = None) -> Sampler:
        """Return a sampler for a split: in order, or for train shuffled and balanced as configured.

        With `only`, the sampler gives exactly those example indices.
        """
        is_train = split == "train"
        shuffle = is_train and self.settings.shuffle
        labels = self.data.get_balancing_classes() if is_train and self.settings.balance else None

        if shuffle and labels is None and isinstance(self.train_chain.crop, RareClassCrop):
            has_rare_class = self.data.has_any_class(split, self.schema.rare_ids)
            if 0 < has_rare_class.mean() < OVERSAMPLING_THRESHOLD:
                labels = has_rare_class
        return Sampler(self.count(split), self.seed, shuffle, labels, only)

    def load_train_batch(self, step: int) -> Batch:
        """Return the augmented training batch of one step."""
        # Open the cache first, because it cannot be filled while a function is being traced.
        self.get_reader("train")
        return dict(self._traced_batch_at_step(tf.constant(step, tf.int64)))

    def load_first_examples(self, field: str, count: int, augment: bool = False) -> np.ndarray:
        """Return one field of the first `count` examples of the training stream, as one array."""
        num_batches = math.ceil(count / self.batch_size)
        batches = self.batches("train", augment=augment).take(num_batches)
        return np.concatenate([batch[field] for batch in batches])[:count]

    def collect_training_values(self, field: str) -> np.ndarray:
        """Return a field of all training examples, or of the first ones if it must be loaded."""
        if field in self.data.table.columns:
            return self.data.get_column("train", field)
        return self.load_first_examples(field, min(MAX_EXAMPLES_FOR_VALUES, self.count("train")))

    def get_reader(self, split: str) -> SplitReader:
        """Return a split's reader. The first call for a split creates it and fills its cache."""
        rows = self.data.splits[split]
        # Two names for the same rows, as when the test files serve as val, share one reader.
        split = next(name for name, split_rows in self.data.splits.items() if split_rows is rows)
        if split not in self._readers:
            self._readers[split] = self._build_reader(split, rows)
        return self._readers[split]

    def close(self) -> None:
        """Stop the worker processes now. They would otherwise exit after a minute without work."""
        self.workers.close()

    @contextmanager
    def unwrap_errors(self) -> Iterator[None]:
        """Raise a reader's own UserError in place of the OpError that tf.data wraps it in."""
        try:
            yield
        except tf.errors.OpError:
            if self._first_error is None:
                raise
            raise self._first_error from None

    def _build_train_chain(self) -> Chain:
        """Return the chain of training transforms, and warn of any that do not suit the data."""
        transforms = self.data.dataset.build_degradations() | dict(self.transforms)
        chain = Chain(transforms, self._build_split_schema("train"))
        if not chain.crop:
            chain.crop = self.data.geometry.training_crop

        for name, reason in chain.dropped.items():
            log.warning("%s is left out: %s.", name, reason)
        for name, step in chain.steps.items():
            skipped_ops = step.describe_skipped_ops(self.schema)
            if skipped_ops:
                log.warning("%s leaves out %s.", name, skipped_ops)
        return chain

    def _build_reader(self, split: str, rows: np.ndarray) -> SplitReader:
        """Return a new reader for a split, after opening or filling its cache."""
        degrade = None
        if split == "train":
            data = self.data.for_training()
        else:
            # Training degrades whole batches in its chain. Other splits degrade each example.
            if self.data.dataset.build_degradations():
                degrade = self._degrade_example
            data = self.data.for_evaluation()

        cache = self._choose_cache(data, rows) if self.settings.cache else None
        return SplitReader(data, split, cache, self.bad_examples, self.workers, degrade)

    def _build_tf_data_options(self) -> tf.data.Options:
        """Return the threading options under which batches do not depend on the thread count."""
        options = tf.data.Options()
        # Whole batches run in parallel instead, so no sum's order depends on the thread count.
        options.threading.max_intra_op_parallelism = 1

        # Reading calls Python, which must not wait for a thread that the model holds.
        num_threads = self._num_parallel_batches
        if not self.workers.max_count:
            num_threads = min(count_cores(), num_threads)
        options.threading.private_threadpool_size = num_threads

        # There is nothing to tune, and the tuner's thread can take a minute to stop.
        options.autotune.enabled = False
        return options

    def _choose_cache(self, data: Data, rows: np.ndarray) -> Cache | None:
        """Return the cache entry to read these table rows from, or None if they are not cached.

        One entry holds all of the data's own train split, including any part that is held out.
        That part gets a separate entry only if one of its images was decoded at a smaller scale.
        """
        table = data.table
        if set(table.splits[rows]) != {"train"}:
            return self._open_cache(data, rows)

        if not self._has_tried_train_cache:
            used_rows = np.concatenate(list(data.splits.values()))
            train_rows = np.intersect1d(table.find_rows("train"), used_rows)
            self._train_cache = self._open_cache(self.data, train_rows)
            self._has_tried_train_cache = True

        cache = self._train_cache
        if data is self.data or not cache:
            return cache
        if cache.is_reduced[np.isin(cache.rows, rows)].any():
            return self._open_cache(data, rows)
        return cache

    def _open_cache(self, data: Data, rows: np.ndarray) -> Cache | None:
        """Open or fill the cache entry of exactly these rows. Return None if they get none."""

        def skip_bad_row(row: int, error: DataError) -> None:
            """Record a row that failed to load as a bad example of its split."""
            split = next(name for name, split_rows in data.splits.items() if row in split_rows)
            index = int(np.argmax(data.splits[split] == row))
            self.bad_examples.skip(split, index, error)

        mode: CacheMode = self.settings.cache
        if mode == "auto" and not self.fills_cache:
            mode = "if_filled"
        return open_cache(data, np.sort(rows), mode, skip_bad_row, self.workers)

    def _degrade_example(self, example: Example, example_name: str) -> Example:
        """Return an example with the dataset's degradations, such as blur and noise, applied.

        The random numbers are seeded by the example's name, so every evaluation gets the same.
        """
        schema = replace(self.schema, size=self.schema.get_example_size(example))
        for transform in self.data.dataset.build_degradations().values():
            with place_on_host():
                parameters = transform.parameters(Draw(0, 0, 1, example_name), schema)
                batch = {name: example[name][None] for name in schema.loaded_fields}
                changed_fields = transform.apply(batch, parameters, schema)
            example = example | {
                name: np.asarray(values[0], example[name].dtype)
                for name, values in changed_fields.items()
            }
        return example

    def _build_split_schema(self, split: str) -> Schema:
        """Return the schema of a split's batches, whose `size` is None if the size varies."""
        frame = self.data.get_frame(split)
        return replace(self.schema, size=frame.size if frame else None)

    def _compute_local_batch_size(self, num_shards: int, chain: Chain) -> int:
        """Return each machine's part of a training batch. Raise UserError if it does not divide."""
        # Mixing and mosaics combine neighbours in a batch, which must stay on the same machine.
        group_size = chain.group_size if num_shards > 1 else 1
        if self.batch_size % (group_size * num_shards):
            message = f"batch_size={self.batch_size} does not divide among {num_shards} workers"
            if group_size > 1:
                message += f" in whole groups of {group_size} examples, which mixing needs"
            raise UserError(f"{message}. Use a multiple of {group_size * num_shards}.")
        return self.batch_size // num_shards

    def _read_batch(
        self,
        reader: SplitReader,
        sampler: Sampler,
        crop: Crop | None,
        draw: Draw,
        static_size: int | None,
        template: Batch,
    ) -> Batch:
        """Return tensors that read the batch at the stream positions that `draw` covers.

        `template` is a batch of zero examples with the fields to return. `static_size` is the batch
        size if it is known while tracing.
        """
        num_cores = count_cores()

        def read_arrays(start: int, count: int, crop_draws: np.ndarray) -> list[np.ndarray]:
            """Load and crop `count` examples from stream position `start`, as NumPy arrays."""

            def choose_substitute(batch_position: int, attempt: int) -> int:
                """Return the index of an example to use in place of a bad one."""
                return sampler.choose_substitute(int(start) + batch_position, attempt)

            indices = sampler.get_indices(int(start), int(count))
            if self.schema.image_names[0] not in template:  # The pixels are already on the device.
                return list(reader.read_columns(indices).values())

            total_threads = 2 * self.workers.count if self.workers.count else num_cores
            num_threads = math.ceil(total_threads / MAX_PARALLEL_BATCHES)
            try:
                batch = reader.read(indices, crop, crop_draws, choose_substitute, num_threads)
            except UserError as error:
                if self._first_error is None:
                    self._first_error = error
                raise
            return [batch[name] for name in template]

        if crop:
            crop_draws = draw.fork("crop").uniform(shape=[crop.num_uniforms])
        else:
            crop_draws = tf.zeros([draw.count, 0])
        dtypes = [
            tf.string if array.dtype.kind in "OU" else array.dtype for array in template.values()
        ]
        tensors = self._gate.call(read_arrays, [draw.first, draw.count, crop_draws], dtypes)

        batch = {}
        for (name, array), tensor in zip(template.items(), tensors, strict=True):
            # In the template, a dimension of 0 stands for one that varies from batch to batch.
            example_shape = [length or None for length in array.shape[1:]]
            batch[name] = tf.ensure_shape(tensor, [static_size, *example_shape])
        return batch


def build_task_schema(schema: Schema, settings: LoaderSettings) -> Schema:
    """Return the dataset's schema, adjusted for the transforms and the task.

    With loader.images_are_targets, input images become targets. A dataset that has no classes of
    its own takes those of its mask.
    """
    fields = dict(schema.fields)
    if settings.images_are_targets:
        for name in schema.get_field_names(Kind.INPUT):
            fields[name] = replace(fields[name], kind=Kind.TARGET)

    classes = schema.classes
    if not classes:
        classes = next((spec.classes for spec in schema.fields.values() if spec.holds_ids), ())
    return replace(schema, fields=fields, classes=classes)
