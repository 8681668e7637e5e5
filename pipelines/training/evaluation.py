"""Evaluation: one pass over a split, in which every example counts exactly once."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines.core import Batch, Kind, UserError
from pipelines.core.arrays import make_spread_order
from pipelines.core.settings import TrainerSettings
from pipelines.core.terminal import Progress
from pipelines.data.examples import REAL_BOX
from pipelines.loading.pipeline import Pipeline
from pipelines.metrics.base import Metric, Scores, compute_metrics
from pipelines.pictures.examples import unbatch
from pipelines.pictures.grid import Tile, draw_grid
from pipelines.tasks.base import PredictFn, Task
from pipelines.training import placement
from pipelines.training.cluster import Cluster
from pipelines.training.features import FeatureCache
from pipelines.training.scoring import Scorer

MAX_PIXELS_PER_CALL = 1 << 20  # for images that are evaluated at their own size
MAX_PENDING_BYTES = 1 << 26  # of the scores that wait on the device to be read
MAX_VALUES_PER_SCORE = 1024  # A larger score of one example is dropped once it has been measured.


@dataclass(frozen=True)
class Evaluation:
    """The result of evaluating a task on one split."""

    task: Task
    split: str
    scores: Scores  # in the order of the examples
    shown_examples: list[tuple[Batch, Batch]]  # (example, output) pairs from all over the split
    summary: dict[str, float]  # the metrics, without the split's name

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics under the names that they are logged with."""
        return {self.to_logged_name(name): value for name, value in self.summary.items()}

    def to_logged_name(self, name: str) -> str:
        """Return a metric's name in the log, where one without a slash has the split in front."""
        return name if "/" in name else f"{self.split}/{name}"

    def draw_pictures(self) -> dict[str, Image.Image]:
        """Draw the task's grid of predictions, its charts and its overlays, by name.

        Nothing is drawn if no examples were kept for showing.
        """
        if not self.shown_examples:
            return {}
        tiles = [self.task.picture(example, output) for example, output in self.shown_examples]
        predictions = {self.task.picture_name: draw_grid(tiles, self.task.picture_title)}
        return (
            predictions
            | self.task.draw_charts(self.scores)
            | self.task.draw_overlays(self.shown_examples)
        )


@dataclass
class PartialEvaluation:
    """What one worker, or several together, have collected from their batches."""

    batch_scores: list[Scores] = field(default_factory=list)
    shown_examples: list[tuple[Batch, Batch]] = field(default_factory=list)
    metric_states: list[Any] = field(default_factory=list)  # one for each metric, or none yet

    def add_metric_states(self, states: list[Any]) -> None:
        """Add a state to each metric's running total. An empty list adds nothing."""
        if not self.metric_states:
            self.metric_states = states
        elif states:
            pairs = zip(self.metric_states, states, strict=True)
            self.metric_states = [total + state for total, state in pairs]


@dataclass(eq=False)
class Evaluator:
    """Evaluate a task on one split. Each worker scores a part of it, and all get the result."""

    task: Task
    pipeline: Pipeline
    cluster: Cluster
    split: str
    settings: TrainerSettings
    # An ensemble may need the same examples in other frames. The image of each of these pipelines
    # becomes a field of the batch, under its key here.
    views: Mapping[str, Pipeline] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Set up this worker's validation batches and the compiled scoring function."""
        self.batches = self._load_batches(
            shard=(self.cluster.worker_index, self.cluster.worker_count)
        )
        # In these cases, each image is evaluated at its own size, without the batch's padding.
        self.crops_padding = self.task.is_dense or self.pipeline.data.get_frame(self.split) is None

        xla = False
        if not self.crops_padding:
            xla = placement.should_use_xla(self.settings, self.pipeline, self.cluster)
        self._image_scorer = self._build_scorer(self.task.predict, xla)
        self._scorer: PredictFn = self._image_scorer

    def use_cached_features(self, feature_cache: FeatureCache) -> None:
        """From now on, take the features from this cache instead of running the backbone."""
        features_spec = tf.TensorSpec(feature_cache.task.head_model.input_shape)
        specs = self._image_scorer.specs | {"features": features_spec}
        scorer = replace(self._image_scorer, specs=specs)

        def score_with_features(batch: Batch) -> Batch:
            """Score a batch, with its backbone features taken from the feature cache."""
            features = np.stack(feature_cache.compute_features(batch["image"]))
            return scorer(batch | {"features": features})

        self._scorer = score_with_features

    def run(self, picture_count: int = 0, tunes: bool = False) -> Evaluation:
        """Evaluate the whole split, and keep `picture_count` examples for drawing.

        With `tunes`, the task first fits values such as thresholds, if the split is meant for that.
        """
        tunes = tunes and self.pipeline.data.is_used_for_tuning
        return self._evaluate(self._scorer, picture_count, tunes)

    def estimate_seconds(self) -> float:
        """Return how long the network takes for the split, from the time of its first batch."""
        if not self._first_batch:
            return 0.0
        start_time = time.perf_counter()
        tf.nest.map_structure(np.asarray, self._scorer(self._first_batch)["scores"])
        seconds_per_example = (time.perf_counter() - start_time) / len(self._first_batch["index"])
        return seconds_per_example * self.pipeline.count(self.split) / self.cluster.worker_count

    def evaluate_with(self, predict: PredictFn) -> dict[str, float]:
        """Evaluate the split with another function as the task's `predict`, and return the metrics.

        The metrics' names do not have the split as a prefix.
        """
        return self._evaluate(self._build_scorer(predict), picture_count=0).summary

    def evaluate_baselines(self) -> dict[str, float]:
        """Evaluate the task's baselines, and return their overall metrics as `baseline/...`."""
        metrics = {}
        for prefix, predict in self.task.baselines().items():
            for name, value in self.evaluate_with(predict).items():
                if "/" not in name:
                    metrics[f"baseline/{prefix}{name}"] = value
        return metrics

    def find_non_finite(self) -> set[str]:
        """Return the names of the outputs and scores that have NaN or infinity on the first batch.

        They look like `outputs/NAME` and `scores/NAME`.
        """
        if not self._first_batch:
            return set()

        names = set()
        for group, tensors in self._scorer(self._first_batch).items():
            for name, values in tensors.items():
                if values.dtype.is_floating and not tf.reduce_all(tf.math.is_finite(values)):
                    names.add(f"{group}/{name}")
        return names

    @cached_property
    def _first_batch(self) -> Batch:
        """This worker's first batch, which is empty if it has no examples."""
        return next(self._remove_padding(self.batches.take(1)), {})

    def draw_examples(self, indices: np.ndarray) -> Iterator[tuple[int, Tile]]:
        """Yield the index and the task's picture of each of these examples, on this worker only."""
        for batch in self._remove_padding(self._load_batches(only=indices)):
            outputs = self._scorer(batch)["outputs"]
            # The outputs may have padding rows after the batch's last example.
            for example, output in zip(unbatch(batch), unbatch(outputs), strict=False):
                yield int(example["index"]), self.task.picture(self._add_truth(example), output)

    def _load_truth(self, index: int) -> Batch:
        """Return what the task needs of an example of this split, beyond its batch."""
        data = self.pipeline.data
        return self.task.load_truth(data, data.splits[self.split][index])

    def _add_truth(self, example: Batch) -> Batch:
        """Return an example with that further ground truth."""
        return example | self._load_truth(example["index"])

    def _load_batches(self, **selection: Any) -> tf.data.Dataset:
        """Return the split's batches, with each view's image as an extra field.

        `selection` is the `shard` or `only` argument of `Pipeline.batches`.
        """
        batches = self.pipeline.batches(self.split, boxes=True, **selection)
        if not self.views:
            return batches

        view_batches = {
            name: pipeline.batches(self.split, **selection) for name, pipeline in self.views.items()
        }
        return tf.data.Dataset.zip(batches, view_batches).map(
            lambda batch, views: batch | {name: view["image"] for name, view in views.items()}
        )

    def _build_scorer(self, predict: PredictFn, xla: bool = False) -> Scorer:
        """Return a Scorer that runs `predict` on this split's batches."""
        pipeline = self.pipeline
        specs = pipeline.schema.drop_text_fields(self.batches.element_spec)
        if self.crops_padding:
            batch_size = None
            for name in pipeline.schema.image_names:
                channels = specs[name].shape[-1]
                specs[name] = tf.TensorSpec([None, None, None, channels], specs[name].dtype)
        else:
            batch_size = min(pipeline.get_batch_size(self.split), pipeline.count(self.split))
        return Scorer(self.task, predict, self.cluster, self.settings, specs, batch_size, xla)

    def _remove_padding(self, batches: tf.data.Dataset) -> Iterator[Batch]:
        """Yield the batches without the padding around their images, as in `pipelines predict`.

        Where there is padding to remove, a batch is split into runs of examples of the same size.
        """
        if not self.crops_padding:
            yield from batches
            return

        for batch in batches.as_numpy_iterator():
            content_boxes = batch[REAL_BOX].astype(int).tolist()
            runs = groupby(range(len(content_boxes)), key=content_boxes.__getitem__)
            for box, positions in runs:
                rows = np.array(list(positions))
                top, left, bottom, right = box
                chunk_size = max(1, MAX_PIXELS_PER_CALL // ((bottom - top) * (right - left)))
                for chunk in np.split(rows, range(chunk_size, len(rows), chunk_size)):
                    yield self._crop_rows(batch, chunk, box)

    def _crop_rows(self, batch: Batch, rows: np.ndarray, box: list[int]) -> Batch:
        """Return some rows of a NumPy batch as tensors, with their images cropped to one box.

        `box` is top, left, bottom and right, in the frame's pixels.
        """
        schema = self.pipeline.schema
        cropped = {name: values[rows] for name, values in batch.items()}
        for name in schema.image_names:
            top, left, bottom, right = np.multiply(box, schema.fields[name].scale)
            cropped[name] = cropped[name][:, top:bottom, left:right]
        return {name: tf.constant(values) for name, values in cropped.items()}

    def _evaluate(self, scorer: PredictFn, picture_count: int, tunes: bool = False) -> Evaluation:
        """Score the split on all workers, and compute the metrics.

        Raise a UserError if none of its examples can be loaded.
        """
        indices_to_show = self._rank_examples_to_show()[:picture_count]
        metrics = [] if self._needs_all_scores else self.task.build_metrics()
        combined = self._gather(self._evaluate_shard(scorer, metrics, indices_to_show))
        if not combined.batch_scores:
            raise UserError(f"No example of {self.split} loads. Run `pipelines check`.")

        scores = _concatenate_in_order(combined.batch_scores)
        shown_examples = sorted(combined.shown_examples, key=lambda pair: pair[0]["index"])
        data = self.pipeline.data
        table_rows = data.splits[self.split][scores["index"]]
        if self._needs_all_scores:
            scores = self.task.add_whole_split_scores(scores, data.groups[table_rows])
        if tunes:
            self.task.tune(scores)
        if self._needs_all_scores:
            summary = self.task.summarize(scores)
        else:
            summary = compute_metrics(metrics, combined.metric_states)

        if data.dataset.folds:
            # The scores of the different folds are later joined by these columns.
            scores.setdefault("path", data.table.names[table_rows])
            if data.table.ids is not None:
                scores["id"] = data.table.ids[table_rows]
        return Evaluation(self.task, self.split, scores, shown_examples, summary)

    @property
    def _needs_all_scores(self) -> bool:
        """Whether the task overrides a method that takes the scores of the whole split at once.

        If it does not, its metrics are accumulated batch by batch.
        """
        task_class = type(self.task)
        return (
            task_class.summarize is not Task.summarize
            or task_class.add_whole_split_scores is not Task.add_whole_split_scores
        )

    def _rank_examples_to_show(self) -> np.ndarray:
        """Return the examples' indices, ordered so that the first ones cover the whole split.

        Examples whose mask has only background come last.
        """
        data = self.pipeline.data
        order = make_spread_order(self.pipeline.count(self.split))
        class_count = len(data.schema.pixel_counts)
        foreground = [index for index in range(class_count) if index != data.schema.background_id]
        has_foreground = data.has_any_class(self.split, foreground)
        return order[np.argsort(~has_foreground[order], kind="stable")]

    def _evaluate_shard(
        self, scorer: PredictFn, metrics: list[Metric], indices_to_show: np.ndarray
    ) -> PartialEvaluation:
        """Score this worker's batches, and accumulate the metrics' states over them."""
        shard = PartialEvaluation()
        shown_batches: list[tuple[Batch, Batch]] = []
        for scores in self._score_batches(scorer, indices_to_show, shown_batches):
            scores = self.task.score_on_host(scores, map(self._load_truth, scores["index"]))
            shard.add_metric_states([metric.measure(scores) for metric in metrics])
            if not self._needs_all_scores:
                scores = {name: values for name, values in scores.items() if _is_small(values)}
            shard.batch_scores.append(scores)

        for inputs, outputs in shown_batches:
            examples = map(self._add_truth, unbatch(inputs))
            shard.shown_examples.extend(zip(examples, unbatch(outputs), strict=True))
        return shard

    def _gather(self, shard: PartialEvaluation) -> PartialEvaluation:
        """Combine the results of all workers, in worker order. All workers must call this."""
        combined = PartialEvaluation()
        for worker_shard in self.cluster.gather(shard):
            combined.batch_scores += worker_shard.batch_scores
            combined.shown_examples += worker_shard.shown_examples
            combined.add_metric_states(worker_shard.metric_states)
        return combined

    def _score_batches(
        self,
        scorer: PredictFn,
        indices_to_show: np.ndarray,
        shown_batches: list[tuple[Batch, Batch]],
    ) -> Iterator[Scores]:
        """Yield the scores of each of this worker's batches, as NumPy arrays.

        Reading a result means waiting for the device, so the scores of many batches stay there and
        are read together. The rows in `indices_to_show` are appended to `shown_batches`, with their
        outputs.
        """
        pending: list[tuple[Scores, Batch]] = []
        pending_bytes = 0
        with Progress(f"Evaluating on {self.split}", self.pipeline.count(self.split)) as progress:
            for batch in self._remove_padding(self.batches):
                result = scorer(batch)
                identifiers = self._read_identifiers(batch)
                pending.append((identifiers, result["scores"]))

                rows = np.flatnonzero(np.isin(identifiers["index"], indices_to_show))
                if len(rows):
                    inputs = {name: np.asarray(values)[rows] for name, values in batch.items()}
                    outputs = {
                        name: tf.gather(values, rows) for name, values in result["outputs"].items()
                    }
                    shown_batches.append((inputs, outputs))

                pending_bytes += _count_bytes(result["scores"])
                if pending_bytes > MAX_PENDING_BYTES:
                    yield from _read_scores(pending)
                    pending = []
                    pending_bytes = 0
                progress.advance(len(identifiers["index"]) * self.cluster.worker_count)
        yield from _read_scores(pending)

    def _read_identifiers(self, batch: Batch) -> Scores:
        """Return a batch's `index` and its decoded text fields, which need no device."""
        identifiers = {"index": batch["index"].numpy()}
        for name in self.pipeline.schema.get_field_names(Kind.TEXT):
            identifiers[name] = np.array([text.decode() for text in batch[name].numpy()], object)
        return identifiers


def _read_scores(pending: list[tuple[Scores, Batch]]) -> Iterator[Scores]:
    """Copy each batch's scores from the device, drop the padding rows, and add its identifiers."""
    for identifiers, device_scores in pending:
        count = len(identifiers["index"])
        scores = {name: np.asarray(values)[:count] for name, values in device_scores.items()}
        yield scores | identifiers


def _count_bytes(tensors: Batch) -> int:
    """Return the total size of the tensors in bytes."""
    return sum(tensor.shape.num_elements() * tensor.dtype.size for tensor in tensors.values())


def _concatenate_in_order(batch_scores: list[Scores]) -> Scores:
    """Concatenate the scores of many batches, and sort the rows by the examples' indices."""
    order = np.argsort(np.concatenate([scores["index"] for scores in batch_scores]))
    return {
        name: np.concatenate([scores[name] for scores in batch_scores])[order]
        for name in batch_scores[0]
    }


def _is_small(values: np.ndarray) -> bool:
    """Return whether a score is small enough to keep for every example of the split."""
    return values.ndim <= 2 or values[:1].size <= MAX_VALUES_PER_SCORE
