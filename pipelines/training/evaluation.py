"""One pass over a split, in which every example counts exactly once."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain, groupby
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines.core import Batch, Kind, UserError
from pipelines.core.arrays import spread_order
from pipelines.core.settings import TrainerSettings
from pipelines.core.terminal import Progress
from pipelines.data.examples import BOX
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Scores, computed
from pipelines.pictures.examples import examples_of
from pipelines.pictures.grid import Tile, grid
from pipelines.tasks.base import PredictFn, Task
from pipelines.training import placement
from pipelines.training.cluster import Cluster
from pipelines.training.features import Features
from pipelines.training.scoring import Scorer

MOST_PIXELS_AT_ONCE = 1 << 20
MOST_BYTES_HELD = 1 << 26
MOST_VALUES_KEPT = 1024  # of one example's score


@dataclass(frozen=True)
class Evaluation:
    task: Task
    split: str
    scores: Scores
    shown: list[tuple[Batch, Batch]]  # examples from all over the split, with their outputs
    summary: dict[str, float]

    @property
    def metrics(self) -> dict[str, float]:
        return {k if "/" in k else f"{self.split}/{k}": v for k, v in self.summary.items()}

    def pictures(self) -> dict[str, Image.Image]:
        if not self.shown:
            return {}
        tiles = [self.task.picture(example, output) for example, output in self.shown]
        own = {self.task.picture_name: grid(tiles, self.task.picture_title)}
        return own | self.task.charts(self.scores) | self.task.overlays(self.shown)


@dataclass(eq=False)
class Evaluator:
    task: Task
    pipeline: Pipeline
    cluster: Cluster
    split: str
    settings: TrainerSettings
    # For an ensemble: the same examples, framed otherwise. Each one's image becomes a field.
    views: Mapping[str, Pipeline] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shard = (self.cluster.worker, self.cluster.workers)
        self.batches = self._batches(shard=shard)
        self.cuts = self.task.is_dense or self.pipeline.data.frame_of(self.split) is None
        xla = not self.cuts and placement.uses_xla(self.settings, self.pipeline, self.cluster)
        self._of_images = self._scorer_of(self.task.predict, xla)
        self._scorer: PredictFn = self._of_images

    def use(self, features: Features) -> None:
        """In the backbone's place, from now on."""
        spec = tf.TensorSpec(features.task.top.input_shape)
        scorer = replace(self._of_images, specs=self._of_images.specs | {"features": spec})
        self._scorer = lambda each: scorer(
            each | {"features": np.stack(features.of(each["image"]))}
        )

    def run(self, pictures: int = 0) -> Evaluation:
        return self._pass(self._scorer, pictures)

    def metrics_of(self, predict: PredictFn) -> dict[str, float]:
        """With a stand-in for the task's `predict`."""
        return self._pass(self._scorer_of(predict), 0).summary

    def not_finite(self) -> set[str]:
        """The outputs and scores that are not, on the first batch."""
        found = self._scorer(self._first_batch) if self._first_batch else {}
        named = ((f"{k}/{name}", v) for k, part in found.items() for name, v in part.items())
        return {
            k for k, v in named if v.dtype.is_floating and not tf.reduce_all(tf.math.is_finite(v))
        }

    @cached_property
    def _first_batch(self) -> Batch:
        return next(self._unpadded(self.batches.take(1)), {})

    def tiles(self, numbers: np.ndarray) -> Iterator[tuple[int, Tile]]:
        """The task's pictures of these examples, on this worker alone."""
        chosen = self._batches(only=numbers)
        for batch in self._unpadded(chosen):
            outputs = self._scorer(batch)["outputs"]
            for example, output in zip(examples_of(batch), examples_of(outputs), strict=False):
                yield int(example["index"]), self.task.picture(example, output)

    def baselines(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for prefix, predictor in self.task.baselines().items():
            found = self.metrics_of(predictor)
            metrics |= {f"baseline/{prefix}{k}": v for k, v in found.items() if "/" not in k}
        return metrics

    def _batches(self, **which: Any) -> tf.data.Dataset:
        own = self.pipeline.batches(self.split, boxes=True, **which)
        if not self.views:
            return own
        others = {name: each.batches(self.split, **which) for name, each in self.views.items()}
        return tf.data.Dataset.zip(own, others).map(
            lambda batch, views: batch | {name: each["image"] for name, each in views.items()}
        )

    def _scorer_of(self, predict: PredictFn, xla: bool = False) -> Scorer:
        pipeline = self.pipeline
        specs = pipeline.schema.without_text(self.batches.element_spec)
        for name in pipeline.schema.images if self.cuts else ():
            specs[name] = tf.TensorSpec([None] * 3 + [specs[name].shape[-1]], specs[name].dtype)
        size = None if self.cuts else min(pipeline.size_of(self.split), pipeline.count(self.split))
        return Scorer(self.task, predict, self.cluster, self.settings, specs, size, xla)

    def _unpadded(self, batches: tf.data.Dataset) -> Iterator[Batch]:
        """Neighbours of one size together, cut to their real pixels, as `predict` sees them."""
        if not self.cuts:
            yield from batches
            return
        schema = self.pipeline.schema
        for batch in batches.as_numpy_iterator():
            boxes = batch[BOX].astype(int).tolist()
            for box, places in groupby(range(len(boxes)), boxes.__getitem__):
                rows, (top, left, bottom, right) = np.array(list(places)), box
                at_once = max(1, MOST_PIXELS_AT_ONCE // ((bottom - top) * (right - left)))
                for part in np.split(rows, range(at_once, len(rows), at_once)):
                    cut = {name: values[part] for name, values in batch.items()}
                    for name in schema.images:
                        y0, x0, y1, x1 = np.multiply(box, schema.fields[name].scale)
                        cut[name] = cut[name][:, y0:y1, x0:x1]
                    yield {name: tf.constant(values) for name, values in cut.items()}

    def _scores(self, scorer: PredictFn, wanted: np.ndarray, shown: list[Any]) -> Iterator[Scores]:
        """Of each batch. They gather on the device, since to read one is to wait for it.

        The `wanted` examples and their outputs are added to `shown`.
        """
        held: list[tuple[Scores, Batch]] = []
        size = 0

        def read() -> Iterator[Scores]:
            for known, found in held:
                yield {k: np.asarray(v)[: len(known["index"])] for k, v in found.items()} | known
            held.clear()

        with Progress(f"Evaluating on {self.split}", self.pipeline.count(self.split)) as progress:
            for batch in self._unpadded(self.batches):
                found, known = scorer(batch), {"index": batch["index"].numpy()}
                for name in self.pipeline.schema.named(Kind.TEXT):
                    known[name] = np.array([text.decode() for text in batch[name].numpy()], object)
                held.append((known, found["scores"]))
                if len(rows := np.flatnonzero(np.isin(known["index"], wanted))):
                    examples = {name: np.asarray(v)[rows] for name, v in batch.items()}
                    outputs = {name: tf.gather(v, rows) for name, v in found["outputs"].items()}
                    shown.append((examples, outputs))
                size += sum(v.shape.num_elements() * v.dtype.size for v in found["scores"].values())
                if size > MOST_BYTES_HELD:
                    size = 0
                    yield from read()
                progress.advance(len(known["index"]) * self.cluster.workers)
        yield from read()

    def _worth_showing(self) -> np.ndarray:
        """From all over the split. Masks of nothing but background come last."""
        data, order = self.pipeline.data, spread_order(self.pipeline.count(self.split))
        others = [at for at in range(len(data.schema.pixel_counts)) if at != data.schema.background]
        return order[np.argsort(~data.has_any(self.split, others)[order], kind="stable")]

    def _pass(self, scorer: PredictFn, pictures: int) -> Evaluation:
        wanted = self._worth_showing()[:pictures]
        # A task with its own `decided` or `summarize` needs every score of every example.
        own = type(self.task)
        adds_up = own.summarize is Task.summarize and own.decided is Task.decided
        metrics = self.task.build_metrics() if adds_up else []
        states: list[Any] = []
        parts: list[Scores] = []
        chosen: list[tuple[Batch, Batch]] = []
        for part in self._scores(scorer, wanted, chosen):
            states = _added(states, [metric.measure(part) for metric in metrics])
            parts.append({k: v for k, v in part.items() if _is_small(v) or not adds_up})
        shown = [pair for each in chosen for pair in zip(*map(examples_of, each), strict=True)]
        gathered = self.cluster.gather((parts, shown, states))
        all_parts, all_shown, all_states = zip(*gathered, strict=True)
        if not (parts := list(chain(*all_parts))):
            raise UserError(f"No example of {self.split} loads. Run `pipelines check`.")
        order = np.argsort(np.concatenate([part["index"] for part in parts]))
        scores = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        shown = sorted(chain(*all_shown), key=lambda pair: pair[0]["index"])
        states = reduce(_added, all_states)
        data = self.pipeline.data
        rows = data.splits[self.split][scores["index"]]
        scores = scores if adds_up else self.task.decided(scores, data.groups[rows])
        summary = computed(metrics, states) if adds_up else self.task.summarize(scores)
        if data.dataset.folds:  # to join the folds by
            scores.setdefault("path", data.table.names[rows])
            scores |= {} if data.table.ids is None else {"id": data.table.ids[rows]}
        return Evaluation(self.task, self.split, scores, shown, summary)


def _is_small(values: np.ndarray) -> bool:
    return values.ndim <= 2 or values[:1].size <= MOST_VALUES_KEPT


def _added(states: list[Any], more: list[Any]) -> list[Any]:
    return list(map(operator.add, states, more)) if states and more else states or more
