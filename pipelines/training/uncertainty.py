"""How sure an evaluation's metrics are, by a bootstrap over its examples or its groups."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pipelines.core import log
from pipelines.data.data import Data
from pipelines.data.splits import related
from pipelines.metrics.base import Mean, MeanOfEachScore, Scores, collect_replicates, take_rows
from pipelines.metrics.estimates import Estimate, build_estimates
from pipelines.metrics.resampling import Resampling
from pipelines.tasks import Task
from pipelines.training.evaluation import Evaluation


@dataclass(frozen=True)
class Uncertainty:
    """The estimates of an evaluation's metrics by their logged names, or why there are none."""

    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    no_interval: str | None = None  # It completes the sentence "There is no interval, because".

    def compute_bounds(self, split: str, objective: str) -> dict[str, float]:
        """Return NAME_low and NAME_high for the objective and for each overall metric."""
        bounds = {}
        for name, estimate in self.estimates.items():
            if name == objective or name.startswith(f"{split}/"):
                _, bounds[f"{name}_low"], bounds[f"{name}_high"] = estimate.compute_interval()
        return bounds


def measure_uncertainty(evaluation: Evaluation, data: Data) -> Uncertainty:
    """Bootstrap an evaluation's metrics. `data` is what it was scored on."""
    task = evaluation.task
    if task.no_interval:
        return Uncertainty(no_interval=task.no_interval)

    rows = data.splits[evaluation.split][evaluation.scores["index"]]
    resampling = Resampling.draw(data.table.names[rows], find_units(data, rows))
    if resampling.unit_count < 2:
        return Uncertainty(no_interval="all the examples are one image, scene or group")

    try:
        with warnings.catch_warnings(action="ignore"):  # A resample may lack a class.
            estimates = _estimate_metrics(task, evaluation.scores, resampling, evaluation.summary)
    except Exception as error:  # A user's metric must not make a finished run fail.
        log.debug("The bootstrap failed.", exc_info=True)
        return Uncertainty(no_interval=f"a metric failed on resampled examples ({error!r})")
    return Uncertainty({evaluation.to_logged_name(name): item for name, item in estimates.items()})


def find_units(data: Data, rows: np.ndarray) -> np.ndarray:
    """Return a number for each of these rows, which related rows share.

    Rows are related by a file, as a scene's tiles are, by a group, or as copies of a photograph.
    """
    table = data.table.take(rows)
    links = related.link_duplicates(table, related.link_by_file(table), data.dataset.loading_parts)
    if data.dataset.group_column:
        links |= related.link_by_group(data.groups[rows])
    return links.find_units()


def _estimate_metrics(
    task: Task, scores: Scores, resampling: Resampling, summary: Mapping[str, float]
) -> dict[str, Estimate]:
    """Return the estimate of each metric in the task's `summary` that has one, by name."""
    if type(task).summarize is not Task.summarize:
        summaries = (
            task.summarize(take_rows(scores, resampling.list_rows(replicate)))
            for replicate in range(len(resampling.counts))
        )
        return build_estimates(summary, collect_replicates(summaries), resampling, "number", {})

    estimates: dict[str, Estimate] = {}
    for metric in task.build_metrics():
        parts = [metric]
        if isinstance(metric, MeanOfEachScore):
            names = (scores.keys() & summary.keys()) - estimates.keys() - set(metric.excluded)
            parts = [Mean(name, "minimize") for name in sorted(names)]
        for part in parts:
            estimates |= part.estimate(summary, scores, resampling)
    return estimates
