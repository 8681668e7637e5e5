"""How sure an evaluation's metrics are, by a bootstrap over its examples or its groups."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pipelines.core import log
from pipelines.data.data import Data
from pipelines.data.splits import related
from pipelines.metrics.base import Mean, MeanOfEachScore, Scores, collect_replicates, take_rows
from pipelines.metrics.estimates import Estimate, Scale
from pipelines.metrics.resampling import Resampling
from pipelines.tasks import Task
from pipelines.training.evaluation import Evaluation

MIN_DEFINED_FRACTION = 0.5  # of the replicates, for a metric to get an interval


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
            replicates = _resample_metrics(task, evaluation.scores, resampling, evaluation.summary)
    except Exception as error:  # A user's metric must not make a finished run fail.
        log.debug("The bootstrap failed.", exc_info=True)
        return Uncertainty(no_interval=f"a metric failed on resampled examples ({error!r})")

    estimates = {}
    for name, (values, scale) in replicates.items():
        values = np.where(np.isfinite(values), values, np.nan)
        value = evaluation.summary.get(name, np.nan)
        if np.isfinite(value) and np.isfinite(values).mean() >= MIN_DEFINED_FRACTION:
            estimates[evaluation.to_logged_name(name)] = Estimate(
                value, values, scale, resampling.unit_count, len(rows), resampling.key
            )
    return Uncertainty(estimates)


def find_units(data: Data, rows: np.ndarray) -> np.ndarray:
    """Return a number for each of these rows, which related rows share.

    Rows are related by a file, as a scene's tiles are, by a group, or as copies of a photograph.
    """
    table = data.table.take(rows)
    links = related.link_duplicates(table, related.link_by_file(table), data.dataset.loading_parts)
    if data.dataset.group_column:
        links |= related.link_by_group(data.groups[rows])
    return links.find_units()


def _resample_metrics(
    task: Task, scores: Scores, resampling: Resampling, summary: Mapping[str, float]
) -> dict[str, tuple[np.ndarray, Scale]]:
    """Return the replicates and the scale of each of the task's metrics, by name."""
    if type(task).summarize is not Task.summarize:
        summaries = (
            task.summarize(take_rows(scores, resampling.list_rows(replicate)))
            for replicate in range(len(resampling.counts))
        )
        return {name: (values, "number") for name, values in collect_replicates(summaries).items()}

    replicates: dict[str, tuple[np.ndarray, Scale]] = {}
    for metric in task.build_metrics():
        parts = [metric]
        if isinstance(metric, MeanOfEachScore):
            names = (scores.keys() & summary.keys()) - replicates.keys() - set(metric.excluded)
            parts = [Mean(name, "minimize") for name in sorted(names)]
        for part in parts:
            for name, values in part.resample(scores, resampling).items():
                replicates[name] = values, part.find_scale(scores)
    return replicates
