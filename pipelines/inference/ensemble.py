"""Ensembles: choosing the runs to average, checking that they are compatible, and joining them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipelines.core import Frame, UserError, log
from pipelines.core.names import format_list
from pipelines.core.raster import Raster
from pipelines.datasets import Dataset
from pipelines.inference.trained import ScorableModel
from pipelines.tracking import out_of_fold
from pipelines.tracking.ranking import rank_runs
from pipelines.tracking.run_folder import RunFolder, find_runs
from pipelines.tracking.summaries import summarize_runs

if TYPE_CHECKING:
    from pipelines.tasks import Task

# A run's folder, a folder that contains runs, or a list of either kind.
Runs = str | Path | Sequence[str | Path]


class InputView(NamedTuple):
    """One way to preprocess an image into a network's input. Several models may share a view."""

    dataset: Dataset
    frame: Frame | None  # None if the network takes any size
    model: ScorableModel  # the first model that uses this view


def find_members(folders: Sequence[Path]) -> list[RunFolder]:
    """Return the runs to average, each once. Every folder is a run, or contains runs."""
    runs_by_path = {run.path.resolve(): run for folder in folders for run in _select_runs(folder)}
    if not runs_by_path:
        raise UserError("The list of runs is empty.")
    return list(runs_by_path.values())


def build_views(
    models: Sequence[ScorableModel], tasks: Sequence["Task"]
) -> tuple[dict[str, InputView], list[str]]:
    """Return the models' distinct views by field name, and the field name that each model reads.

    The first model's view comes first. Raise UserError if the models cannot be averaged.
    """
    _check_compatible(models, tasks)

    views: dict[str, InputView] = {}
    field_by_preprocessing: dict[object, str] = {}
    model_fields = []
    for model, task in zip(models, tasks, strict=True):
        view = _build_view(model, task)
        image_field = task.schema.image_names[0]
        preprocessing = (*get_framing_key(view), task.schema.fields[image_field].normalization)
        if preprocessing not in field_by_preprocessing:
            field = f"view_{len(field_by_preprocessing)}" if views else image_field
            field_by_preprocessing[preprocessing] = field
            views.setdefault(field, view)
        model_fields.append(field_by_preprocessing[preprocessing])

    may_differ = tasks[0].averages_across_frames and all(view.frame for view in views.values())
    if len(views) > 1 and not may_differ:
        raise UserError(
            "These runs resize or normalize their images differently. Such runs can be averaged "
            "only if they predict classes, tags or numbers, and each has a fixed input size."
        )
    return views, model_fields


def get_framing_key(view: InputView) -> tuple[object, ...]:
    """Return a key that is equal for views that resize and crop images in the same way."""
    geometry = view.dataset.loading_parts.images.geometry
    custom_fit = type(view.dataset).fit if geometry.custom_fit else None
    return custom_fit, repr(geometry.steps), view.frame


def load_ensemble(
    models: Sequence[ScorableModel],
    tasks: Sequence["Task"],
    fields: Sequence[str],
    ensemble_weights: np.ndarray | None = None,
) -> "Task":
    """Load each model's weights into its task, and return one task that averages them all.

    `fields` names the field that each model reads. `ensemble_weights` is [models, examples], and
    says which models count for each example. Values that a single run tunes on its validation
    data, such as thresholds, are tuned again on the validation scores of all the runs.
    """
    from pipelines.tasks.ensemble import EnsembleMember, build_ensemble

    for model, task in zip(models, tasks, strict=True):
        model.load_weights(task)
    members = [EnsembleMember(task, field) for task, field in zip(tasks, fields, strict=True)]
    ensemble_task = build_ensemble(members, ensemble_weights)

    if len(models) > 1 and ensemble_task.tuned:
        # A run that keeps no best checkpoint was scored on test files, so it must not be used.
        saved_scores = [
            model.run.read_scores() for model in models if model.run and model.run.keeps_best
        ]
        saved_scores = [scores for scores in saved_scores if scores]
        if saved_scores and ensemble_task.output_type.has_ranked_rows:
            # The runs' rows describe different objects, so they have no mean.
            ensemble_task.tune(out_of_fold.concatenate_scores(saved_scores))
        elif saved_scores:
            ensemble_task.tune(out_of_fold.average_scores(saved_scores))
    return ensemble_task


def _select_runs(folder: Path) -> list[RunFolder]:
    """Return the run at a folder, or the finished runs with the best settings among those in it."""
    if RunFolder(folder).is_run or not any(find_runs(folder)):
        return [RunFolder.from_existing(folder)]

    rankings = rank_runs(summarize_runs(folder))
    leaderboard, entries = next(iter(rankings.items()))
    # Settings that finished only their easy folds must not win because of that. The entries are
    # sorted best first, so this is the best of those that finished the most folds.
    best = max(entries, key=lambda entry: len(entry.folds))
    remedy = "Name the runs to use, as in run=[FOLDER1,FOLDER2]."
    if len(rankings) > 1:
        tables = format_list([str(board) for board in rankings], 3)
        raise UserError(
            f"The runs in {folder} have no score in common to choose by, as they differ in their "
            f"objective or their validation examples ({tables}). {remedy}"
        )
    if len(entries) > 1 and not best.best_values:
        raise UserError(f"The runs in {folder} have no score in common to choose by. {remedy}")

    finished_runs = [run.folder for run in best.runs if run.status == "finished"]
    if not finished_runs:
        raise UserError(f"No run in {folder} has finished. {remedy}")
    for run in best.runs:
        if run.status != "finished":
            log.warning("%s is left out, because its status is %s.", run.name, run.status)

    reason = ""
    if len(entries) > 1:
        reason = (
            f", with the best {leaderboard.objective} of {len(entries)} settings: {best.settings}"
        )
    log.info("Using %d run(s) of %s%s.", len(finished_runs), folder, reason)
    return finished_runs


def _build_view(model: ScorableModel, task: "Task") -> InputView:
    """Return how a model preprocesses images. A dense task takes them whole, with no frame."""
    dataset = model.dataset
    frame = None if task.is_dense else dataset.frame(lambda: task.schema.fixed_size)
    return InputView(dataset, frame, model)


def _get_band_settings(raster: Raster | None) -> object:
    """Return the settings that say how a raster's bands are read, or None for 8-bit images."""
    if raster is None:
        return None
    return raster.form, raster.bands, raster.window


def _read_label_columns(model: ScorableModel) -> list[str] | None:
    """Return the names of the table's columns that a model learned, if it learned from a table."""
    return model.run.read_record().get("wording", {}).get("labels") if model.run else None


def _check_compatible(models: Sequence[ScorableModel], tasks: Sequence["Task"]) -> None:
    """Raise UserError if any model's inputs or outputs mean something else than the first's."""
    first_model, first_task = models[0], tasks[0]
    for model, task in zip(models[1:], tasks[1:], strict=True):
        if list(task.build_input_specs()) != ["images"]:
            raise UserError("Runs that generate images cannot be averaged. Name one of them.")

        first_schema, schema = first_task.schema, task.schema
        comparisons: dict[str, tuple[object, object]] = {
            "task": (type(first_task), type(task)),
            "classes or columns": (first_schema.output_names, schema.output_names),
            "channels": (first_schema.image_shape[-1], schema.image_shape[-1]),
            "bands": (_get_band_settings(first_schema.raster), _get_band_settings(schema.raster)),
            "outputs": (first_task.network.output_shape, task.network.output_shape),
            "strides": (first_task.output_stride, task.output_stride),
        }
        first_columns = _read_label_columns(first_model)
        columns = _read_label_columns(model)
        if first_columns and columns:
            comparisons["label columns"] = (first_columns, columns)

        for aspect, (first_value, value) in comparisons.items():
            if first_value != value:
                raise UserError(
                    f"{first_model.path} and {model.path} differ in their {aspect}, so "
                    "they cannot be averaged."
                )
