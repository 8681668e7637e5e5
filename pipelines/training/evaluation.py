"""One pass over a split, in which every example counts exactly once."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from PIL import Image

from pipelines.errors import UserError
from pipelines.loading import Pipeline
from pipelines.pictures.examples import examples_of
from pipelines.pictures.grid import grid
from pipelines.progress import Progress
from pipelines.schema import Batch, Kind
from pipelines.tasks.base import Predictor, Scores, Task
from pipelines.training.cluster import Cluster


@dataclass(frozen=True)
class Evaluation:
    task: Task
    split: str
    scores: Scores
    shown: list[tuple[Batch, Batch]]  # examples from all over the split, with their outputs

    def metrics(self) -> dict[str, float]:
        found = self.task.summarize(self.scores)
        return {k if "/" in k else f"{self.split}/{k}": value for k, value in found.items()}

    def pictures(self) -> dict[str, Image.Image]:
        if not self.shown:
            return {}
        tiles = [self.task.picture(example, output) for example, output in self.shown]
        own = {self.task.picture_name: grid(tiles, self.task.picture_title)}
        return own | self.task.charts(self.scores)


class Evaluator:
    def __init__(
        self, task: Task, pipeline: Pipeline, cluster: Cluster, split: str, eager: bool = False
    ) -> None:
        self.task = task
        self.pipeline = pipeline
        self.cluster = cluster
        self.split = split
        self.eager = eager
        self.batches = pipeline.batches(split, shard=(cluster.worker, cluster.workers))
        self._predict = self._on_devices(task.predict)

    def run(self, pictures: int = 0) -> Evaluation:
        return self._pass(self._predict, pictures)

    def baselines(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for prefix, predictor in self.task.baselines().items():
            found = self.task.summarize(self._pass(self._on_devices(predictor), 0).scores)
            metrics |= {f"baseline/{prefix}{k}": v for k, v in found.items() if "/" not in k}
        return metrics

    def _on_devices(self, predict: Predictor) -> Predictor:
        """Splits a batch among this worker's devices. Workers do not wait for each other."""
        strategy, devices = self.cluster.strategy, len(self.cluster.devices)

        def on_replica(batch: Batch) -> Batch:
            outputs = predict(batch)
            return {"outputs": outputs, "scores": self.task.score(batch, outputs)}

        def run(batch: Batch) -> Batch:
            count = tf.size(batch["index"])
            # At least two: oneDNN convolves a single image very slowly.
            share = tf.maximum((count + devices - 1) // devices, 2)

            def part(context: tf.distribute.experimental.ValueContext) -> Batch:
                # The last example fills the gaps, and is cut off again below.
                rows = tf.range(share) + context.replica_id_in_sync_group % devices * share
                return {k: tf.gather(v, tf.minimum(rows, count - 1)) for k, v in batch.items()}

            parts = strategy.experimental_distribute_values_from_function(part)
            found = strategy.experimental_local_results(strategy.run(on_replica, (parts,)))
            return dict(tf.nest.map_structure(lambda *each: tf.concat(each, 0)[:count], *found))

        signature = [self.pipeline.schema.without_text(self.batches.element_spec)]
        return run if self.eager else tf.function(run, input_signature=signature)

    def _pass(self, predict: Predictor, pictures: int) -> Evaluation:
        schema, count = self.pipeline.schema, self.pipeline.count(self.split)
        # Stepping by the golden ratio cannot fall in with a pattern in the files' order.
        wanted = np.argsort(np.arange(count) * 0.6180339887 % 1)[:pictures]
        parts: list[Scores] = []
        shown: list[tuple[Batch, Batch]] = []
        with Progress(f"Evaluating on {self.split}", count) as progress:
            for batch in self.batches:
                found = predict(schema.without_text(batch))
                part = {name: np.asarray(values) for name, values in found["scores"].items()}
                part["index"] = batch["index"].numpy()
                for name in schema.named(Kind.TEXT):
                    part[name] = np.array([text.decode() for text in batch[name].numpy()], object)
                parts.append(part)
                if len(rows := np.flatnonzero(np.isin(part["index"], wanted))):
                    shown += zip(_rows(batch, rows), _rows(found["outputs"], rows), strict=True)
                progress.advance(len(part["index"]) * self.cluster.workers)
        everyone = self.cluster.gather((parts, shown))
        parts = [part for theirs, _ in everyone for part in theirs]
        if not parts:
            raise UserError(f"No example of {self.split} loads. Run `pipelines check`.")
        scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.argsort(scores["index"])
        shown = [pair for _, theirs in everyone for pair in theirs]
        shown.sort(key=lambda pair: pair[0]["index"])
        return Evaluation(self.task, self.split, {k: v[order] for k, v in scores.items()}, shown)


def _rows(batch: Batch, rows: np.ndarray) -> list[Batch]:
    return examples_of({name: np.asarray(values)[rows] for name, values in batch.items()})
