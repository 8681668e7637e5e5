"""Which runs answer as one, and whether they can."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipelines.core import Frame, UserError, log
from pipelines.core.raster import Raster
from pipelines.datasets import Dataset
from pipelines.inference.trained import TrainedModel
from pipelines.tracking import out_of_fold
from pipelines.tracking.ranking import Entry, ranked, summaries
from pipelines.tracking.run_folder import RunFolder, find_runs

if TYPE_CHECKING:
    from pipelines.tasks import Task

Runs = str | Path | Sequence[str | Path]


class View(NamedTuple):
    """One way from an image to a network's input."""

    dataset: Dataset
    frame: Frame | None  # None where the network takes any size
    model: TrainedModel  # the first that sees it so


def members_of(folders: Sequence[Path]) -> list[RunFolder]:
    """Each is a run, or a folder of them."""
    if not (found := {run.path.resolve(): run for folder in folders for run in _runs_in(folder)}):
        raise UserError("The list of runs is empty.")
    return list(found.values())


def _runs_in(folder: Path) -> list[RunFolder]:
    if RunFolder(folder).is_run or not any(find_runs(folder)):
        return [RunFolder.existing(folder)]
    (board, entries), *others = ranked(summaries(folder)).items()
    # A setting that finished only its easy folds must not win by that.
    best, name_them = max(entries, key=_folds_scored), "Name some, as in run=[ONE,OTHER]."
    if others or (entries[1:] and not best.values):
        raise UserError(f"The runs in {folder} have no score in common to choose by. {name_them}")
    if not (runs := [each for each in best.runs if each.status == "finished"]):
        raise UserError(f"No run in {folder} has finished. {name_them}")
    for each in (each for each in best.runs if each not in runs):
        log.warning("%s is left out, as it is %s.", each.name, each.status)
    chosen = f", with the best {board.objective} of {len(entries)} settings: {best.settings}"
    log.info("Using %d run(s) of %s%s.", len(runs), folder, chosen * (len(entries) > 1))
    return [each.run for each in runs]


def _folds_scored(entry: Entry) -> int:
    return len({run.varied.get("dataset.fold") for run in entry.runs if run.value is not None})


def views_of(
    models: Sequence[TrainedModel], tasks: Sequence["Task"]
) -> tuple[dict[str, View], list[str]]:
    """By the names of their fields, the first model's first. Then each model's."""
    _require_alike(models, tasks)
    views: dict[str, View] = {}
    names: dict[object, str] = {}
    own = []
    for model, task in zip(models, tasks, strict=True):
        view, schema = _view_of(model, task), task.schema
        key = *framing(view), schema.fields[schema.images[0]].normalization
        own.append(names.setdefault(key, f"view_{len(names)}" if names else schema.images[0]))
        views.setdefault(own[-1], view)
    may_differ = tasks[0].averages_across_frames and all(view.frame for view in views.values())
    if len(views) > 1 and not may_differ:
        raise UserError(
            "These runs resize or normalize their images differently. Only those of classes, tags "
            "or numbers, each at a fixed size, can then be averaged."
        )
    return views, own


def framing(view: View) -> tuple[object, ...]:
    geometry = view.dataset.adapted.images.geometry
    return geometry.custom_fit and type(view.dataset).fit, repr(geometry.steps), view.frame


def _view_of(model: TrainedModel, task: "Task") -> View:
    dataset = model.dataset
    frame = None if task.is_dense else dataset.frame(lambda: task.schema.fixed_size)
    return View(dataset, frame, model)


def together(
    models: Sequence[TrainedModel],
    tasks: Sequence["Task"],
    fields: Sequence[str],
    counts_for: np.ndarray | None = None,
) -> "Task":
    """Loads their weights. What one run tunes on its validation, several tune on all of theirs."""
    from pipelines.tasks.ensemble import Member, joined

    for model, task in zip(models, tasks, strict=True):
        model.load_into(task)
    joint = joined(list(map(Member, tasks, fields)), counts_for)
    if models[1:] and joint.tuned:
        usable = (each.run for each in models if each.run.keeps_best)  # not scored on test files
        if scores := out_of_fold.averaged([found for run in usable if (found := run.scores())]):
            joint.tune(scores)
    return joint


def _reading(raster: Raster | None) -> object:
    return raster and (raster.form, raster.bands, raster.window)


def _require_alike(models: Sequence[TrainedModel], tasks: Sequence["Task"]) -> None:
    first = tasks[0]
    for model, task in zip(models[1:], tasks[1:], strict=True):
        if list(task.serving_inputs()) != ["images"]:
            raise UserError("Runs that draw images cannot be averaged. Name one of them.")
        pairs: dict[str, tuple[object, object]] = {
            "task": (type(first), type(task)),
            "classes or columns": (first.schema.output_names, task.schema.output_names),
            "channels": (first.schema.image_shape[-1], task.schema.image_shape[-1]),
            "bands": (_reading(first.schema.raster), _reading(task.schema.raster)),
            "outputs": (first.network.output_shape, task.network.output_shape),
            "strides": (first.output_stride, task.output_stride),
        }
        columns = [
            each.run.record().get("wording", {}).get("labels") for each in (models[0], model)
        ]
        pairs |= {"label columns": (columns[0], columns[1])} if all(columns) else {}
        for what in (what for what, (one, other) in pairs.items() if one != other):
            both = f"{models[0].run.path} and {model.run.path}"
            raise UserError(f"{both} differ in their {what}, so they cannot be averaged.")
