"""A frozen backbone's features: computed once for each view of an image, and then trained on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf
from xxhash import xxh3_128_digest

from pipelines.core import Batch, runtime
from pipelines.core.terminal import Progress
from pipelines.loading.exit_gate import exit_gate
from pipelines.loading.pipeline import ENDLESS, Pipeline
from pipelines.loading.sampler import Sampler
from pipelines.models.cpu_convolutions import quick_shapes
from pipelines.tasks.headed import PooledTask
from pipelines.training.cluster import Cluster
from pipelines.training.scoring import in_float32

# One size for every call, so that an image's bits do not depend on which others were due.
AT_ONCE_ON_CPU, AT_ONCE_ON_GPU = 4, 32


@dataclass(eq=False)
class Features:
    """Nothing is computed until it is asked for, by which time the weights have been loaded."""

    task: PooledTask
    pipeline: Pipeline
    cluster: Cluster
    is_deterministic: bool = False  # as trainer.deterministic

    def __post_init__(self) -> None:
        self._known: dict[bytes, np.ndarray] = {}  # by the pixels, so views that agree cost nothing
        self._pooled = tf.function(self._through_backbone)

    def of(self, images: tf.Tensor) -> list[np.ndarray]:
        pixels = np.asarray(images)
        size = AT_ONCE_ON_GPU if self.cluster.has_gpu else AT_ONCE_ON_CPU
        keys = [xxh3_128_digest(image.data) for image in pixels]
        due = list({key: at for at, key in enumerate(keys) if key not in self._known}.values())
        for start in range(0, len(due), size):
            rows = due[start : start + size]
            with runtime.deterministic(self.is_deterministic):
                found = self._pooled(tf.constant(pixels[np.resize(rows, size)])).numpy()
            self._known |= {keys[row]: each for row, each in zip(rows, found, strict=False)}
        return [self._known[key] for key in keys]

    def batches(self, start_step: int, shard: tuple[int, int]) -> tf.data.Dataset:
        """The training stream's examples, each in another of its views in each epoch."""
        pipeline, (features, columns) = self.pipeline, self._views
        count, sampler = pipeline.count("train"), pipeline.sampler("train")
        size = pipeline.batch_size
        share, gate = size // shard[1], exit_gate()

        def read(first: int) -> list[np.ndarray]:
            views = (first + np.arange(share)) // count % self.task.cached_views
            rows = self._places[views, sampler.indices(int(first), share)]
            return [np.stack([features[row] for row in rows]), *(v[rows] for v in columns.values())]

        @tf.autograph.experimental.do_not_convert
        def make(first: tf.Tensor) -> Batch:
            like = {"features": features[0][None]} | columns
            values = gate.call(read, [first], [each.dtype for each in like.values()])
            pairs = zip(like.items(), values, strict=True)
            return {k: tf.ensure_shape(found, [share, *v.shape[1:]]) for (k, v), found in pairs}

        return tf.data.Dataset.range(start_step * size + shard[0] * share, ENDLESS, size).map(make)

    @cached_property
    def _order(self) -> np.ndarray:
        """Every example once for each view, shuffled so that mixing meets other classes."""
        count = self.pipeline.count("train")
        return Sampler(count, self.pipeline.seed, True).indices(0, count * self.task.cached_views)

    @cached_property
    def _places(self) -> np.ndarray:
        """[views, examples]"""
        order = self._order.reshape(self.task.cached_views, -1)
        return order.argsort(axis=1) + order.shape[1] * np.arange(len(order))[:, None]

    @cached_property
    def _views(self) -> tuple[list[np.ndarray], Batch]:
        """The features, and the other fields."""
        features, parts = [], []
        with Progress("Computing features", len(self._order)) as progress:
            for batch in self.pipeline.batches("train", epochs=1, only=self._order):
                parts.append(self.pipeline.schema.without_text(batch))
                features += self.of(images := parts[-1].pop("image"))
                progress.advance(len(images))
        self.task.standardize(np.stack(features[: self.pipeline.count("train")]))
        return features, {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}

    def _through_backbone(self, images: tf.Tensor) -> tf.Tensor:
        with in_float32(self.task), quick_shapes(not self.cluster.has_gpu):
            return self.task.backbone(images, training=False)["pooled"]
