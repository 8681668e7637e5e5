"""A cache of a frozen backbone's features, so that only the head runs in each training step.

A *view* is one augmented version of an image. Each example has `task.cached_views` of them, and
each view goes through the backbone once.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf
from xxhash import xxh3_128_digest

from pipelines.core import Batch, runtime
from pipelines.core.terminal import Progress
from pipelines.loading.exit_gate import get_exit_gate
from pipelines.loading.pipeline import ENDLESS, Pipeline
from pipelines.loading.sampler import Sampler
from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from pipelines.tasks.headed import PooledTask
from pipelines.training.cluster import Cluster
from pipelines.training.scoring import use_float32

# Every call of the backbone has the same batch size. An image's features are then the same bit for
# bit, whichever other images are computed with it.
BACKBONE_BATCH_SIZE_ON_CPU = 4
BACKBONE_BATCH_SIZE_ON_GPU = 32


@dataclass(eq=False)
class FeatureCache:
    """Compute a frozen backbone's pooled features once, and serve them as training batches.

    Nothing is computed until it is needed, by which time the backbone's weights have been loaded.
    """

    task: PooledTask
    pipeline: Pipeline
    cluster: Cluster
    is_deterministic: bool = False  # the value of trainer.deterministic

    def __post_init__(self) -> None:
        """Set up an empty cache, and trace the backbone."""
        # The key is a hash of the pixels, so identical views are computed only once.
        self._features_by_hash: dict[bytes, np.ndarray] = {}
        self._backbone_function = tf.function(self._run_backbone)

    def compute_features(self, images: tf.Tensor) -> list[np.ndarray]:
        """Return each image's pooled features. Only images not seen before are computed."""
        pixels = np.asarray(images)
        hashes = [xxh3_128_digest(image.data) for image in pixels]
        new_rows_by_hash = {
            key: row for row, key in enumerate(hashes) if key not in self._features_by_hash
        }
        new_rows = list(new_rows_by_hash.values())

        size = BACKBONE_BATCH_SIZE_ON_GPU if self.cluster.has_gpu else BACKBONE_BATCH_SIZE_ON_CPU
        for start in range(0, len(new_rows), size):
            rows = new_rows[start : start + size]
            padded_rows = np.resize(rows, size)  # A short batch is filled by repeating its rows.
            with runtime.use_deterministic_ops(self.is_deterministic):
                batch_features = self._backbone_function(tf.constant(pixels[padded_rows])).numpy()
            for row, features in zip(rows, batch_features, strict=False):
                self._features_by_hash[hashes[row]] = features
        return [self._features_by_hash[key] for key in hashes]

    def build_batches(self, start_step: int, shard: tuple[int, int]) -> tf.data.Dataset:
        """Return this worker's endless training batches, with `features` in place of `image`.

        The examples come in the training stream's order, and each epoch uses the next view.
        `shard` is the worker's index and the number of workers.
        """
        features, other_fields = self._cached_views
        example_count = self.pipeline.count("train")
        sampler = self.pipeline.build_sampler("train")
        batch_size = self.pipeline.batch_size
        worker_index, worker_count = shard
        shard_size = batch_size // worker_count
        gate = get_exit_gate()

        def read_arrays(first_position: int) -> list[np.ndarray]:
            """Return one batch's cached features and labels, as NumPy arrays."""
            epochs = (first_position + np.arange(shard_size)) // example_count
            views = epochs % self.task.cached_views
            rows = self._cache_rows[views, sampler.get_indices(int(first_position), shard_size)]
            batch_features = np.stack([features[row] for row in rows])
            return [batch_features, *(values[rows] for values in other_fields.values())]

        @tf.autograph.experimental.do_not_convert
        def make_batch(first_position: tf.Tensor) -> Batch:
            """Return the batch of cached features that starts at this position in the stream."""
            # These arrays only give each field's dtype and the shape of its rows.
            templates = {"features": features[0][None]} | other_fields
            dtypes = [template.dtype for template in templates.values()]
            tensors = gate.call(read_arrays, [first_position], dtypes)
            return {
                name: tf.ensure_shape(tensor, [shard_size, *template.shape[1:]])
                for (name, template), tensor in zip(templates.items(), tensors, strict=True)
            }

        start_position = start_step * batch_size + worker_index * shard_size
        return tf.data.Dataset.range(start_position, ENDLESS, batch_size).map(make_batch)

    @cached_property
    def _example_order(self) -> np.ndarray:
        """The index of the example in each row of the cache: every example once for each view.

        The order is shuffled, so that mixing augmentations combine different classes.
        """
        count = self.pipeline.count("train")
        return Sampler(count, self.pipeline.seed, True).get_indices(
            0, count * self.task.cached_views
        )

    @cached_property
    def _cache_rows(self) -> np.ndarray:
        """The row of the cache that holds each view of each example, as [views, examples]."""
        order_by_view = self._example_order.reshape(self.task.cached_views, -1)
        view_count, example_count = order_by_view.shape
        return order_by_view.argsort(axis=1) + example_count * np.arange(view_count)[:, None]

    @cached_property
    def _cached_views(self) -> tuple[list[np.ndarray], Batch]:
        """The features of every view, and its other fields, such as labels.

        The first access computes them, and fits the task's standardization to the first view.
        """
        features = []
        field_batches = []
        example_count = self.pipeline.count("train")
        # Without augmentation, later views repeat the first, so the progress leaves them out.
        is_augmented = bool(self.pipeline.transforms or self.pipeline.train_chain.crop)
        distinct_count = len(self._example_order) if is_augmented else example_count
        with Progress("Computing features", distinct_count) as progress:
            for batch in self.pipeline.batches("train", epochs=1, only=self._example_order):
                fields = self.pipeline.schema.drop_text_fields(batch)
                images = fields.pop("image")
                field_batches.append(fields)
                features += self.compute_features(images)
                progress.advance(min(len(images), distinct_count - progress.done))

        self.task.fit_standardization(np.stack(features[:example_count]))
        other_fields = {
            name: np.concatenate([fields[name] for fields in field_batches])
            for name in field_batches[0]
        }
        return features, other_fields

    def _run_backbone(self, images: tf.Tensor) -> tf.Tensor:
        """Return the backbone's pooled features, computed in float32 and in inference mode."""
        with use_float32(self.task), use_fast_cpu_convolutions(not self.cluster.has_gpu):
            return self.task.backbone(images, training=False)["pooled"]
