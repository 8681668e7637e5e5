"""`pipelines compare`: scoring two models on the same examples, and judging their difference."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines import metrics
from pipelines.config import grammar
from pipelines.core import UserError, format_suggestion, log
from pipelines.data.data import Data
from pipelines.inference.evaluation import open_evaluator
from pipelines.inference.scored_data import ScoredData, list_ensemble_data, merge_splits
from pipelines.inference.scored_export import ScoredExport
from pipelines.inference.trained import ScorableModel
from pipelines.io import outputs
from pipelines.io.spreadsheet import write_csv
from pipelines.metrics.estimates import Estimate, compute_difference
from pipelines.tracking.comparison_page import Disagreement, Wins, write_comparison_page
from pipelines.tracking.validation_sets import SCORING_SETTINGS
from pipelines.training.evaluation import Evaluation, Evaluator
from pipelines.training.review import Review, build_review
from pipelines.training.uncertainty import measure_uncertainty

MAX_SHOWN_EXAMPLES = 60  # for each of the two models
# A contender is one run or export, or several runs that are averaged.
Contender = Sequence[ScorableModel]


@dataclass(frozen=True)
class Result:
    """One contender's evaluation on the shared examples."""

    evaluator: Evaluator
    evaluation: Evaluation
    estimates: dict[str, Estimate]  # by the metric's name, without the split


def compare(
    contenders: Sequence[Contender],
    names: Sequence[str],
    split: str,
    metric: str | None,
    folder: Path,
) -> dict[str, Any]:
    """Score contenders A and B, write compare.html and compare.csv, and return compare.json."""
    _score_alike(contenders)
    data_by_contender = _choose_shared_rows(contenders, split)

    with ExitStack() as stack:
        evaluators = [
            stack.enter_context(open_evaluator(contender, split, merged_data=data))[0]
            for contender, data in zip(contenders, data_by_contender, strict=True)
        ]
        first, second = results = [_evaluate(evaluator) for evaluator in evaluators]
        if not np.array_equal(first.evaluation.scores["index"], second.evaluation.scores["index"]):
            raise UserError("The two models skipped different bad examples. Run `pipelines check`.")

        metric = _choose_metric(metric, results)
        record = {
            "format": outputs.FORMAT,
            "split": split,
            "root": first.evaluator.pipeline.data.table.describe_roots(),
            "examples": len(first.evaluation.scores["index"]),
            "metric": metric if "/" in metric else f"{split}/{metric}",
            "direction": _find_direction(metric, first),
        }
        for key, name, contender, result in zip("ab", names, contenders, results, strict=True):
            interval = result.estimates[metric].compute_interval()._asdict()
            record[key] = {
                "name": name,
                "paths": [str(model.path) for model in contender],
            } | interval
        record |= _describe_difference(first.estimates[metric], second.estimates[metric])
        record |= _judge(record)
        record["metrics"] = _compare_metrics(results, by_class=False)
        record["classes"] = _compare_metrics(results, by_class=True)
        _write_files(folder, record, results)
    return record


def _score_alike(contenders: Sequence[Contender]) -> None:
    """Give all models the data and the metrics of the first that has any data of its own.

    Raise UserError if their tasks differ.
    """
    models = [model for contender in contenders for model in contender]
    tasks = {model.experiment.config["task"]["_target_"].rpartition(".")[2] for model in models}
    if len(tasks) > 1:
        raise UserError(f"The models have different tasks ({', '.join(sorted(tasks))}).")
    scales = {max(spec.scale for spec in model.schema.fields.values()) for model in models}
    if len(scales) > 1:
        raise UserError("The models enlarge their images by different factors.")

    reference = next((model for model in models if model.run), models[0])
    if not reference.run and not _names_data(reference.overrides):
        raise UserError("Name the data to score the exports on: dataset=NAME dataset.root=FOLDER.")
    _use_one_grouping(reference, models)
    _use_one_scoring(reference, models)
    for contender in contenders:
        if reference not in contender:
            for model in contender:
                model.use_dataset(reference.data_experiment.config["dataset"])


def _use_one_grouping(reference: ScorableModel, models: Sequence[ScorableModel]) -> None:
    """Give the reference model's data any model's groups. Raise UserError if those differ."""
    layout = reference.data_experiment.config["dataset"]["_target_"]
    nodes = [model.data_experiment.config["dataset"] for model in models if model.run]
    columns = {node.get("group_column") for node in nodes if node["_target_"] == layout} - {None}
    if len(columns) > 1:
        raise UserError(
            f"The models group their examples differently ({', '.join(sorted(columns))}). Choose "
            "one, with dataset.group_column=NAME."
        )
    if columns:
        reference.change_settings("dataset", {"group_column": columns.pop()})


def _use_one_scoring(reference: ScorableModel, models: Sequence[ScorableModel]) -> None:
    """Make every model's task define its metrics as the reference model's does."""
    keys = [key.removeprefix("task.") for key in SCORING_SETTINGS if key.startswith("task.")]
    reference_task = reference.experiment.config["task"]
    for model in models:
        own_task = model.experiment.config["task"]
        changes = {
            key: reference_task[key]
            for key in keys
            if key in reference_task and own_task.get(key) != reference_task[key]
        }
        if changes:
            overrides = " ".join(f"task.{key}={value}" for key, value in changes.items())
            log.info("%s is scored with %s, as the other model is.", model.path, overrides)
            model.change_settings("task", changes)


def _names_data(overrides: Sequence[str]) -> bool:
    """Return whether the overrides choose the data to score on."""
    keys = set(map(grammar.get_override_key, overrides))
    return not keys.isdisjoint({"dataset", "dataset.root", "dataset.val_list"})


def _choose_shared_rows(
    contenders: Sequence[Contender], split: str
) -> list[tuple[list[Data], np.ndarray]]:
    """Return each contender's merged data, whose split has only the rows that suit them both."""
    all_data = [list_ensemble_data(contender, split) for contender in contenders]
    if not np.array_equal(all_data[0][0].data.table.names, all_data[1][0].data.table.names):
        raise UserError("The two models list different examples in this data.")

    # Unless other data is named, val means the examples that each model validated on.
    needs_validated = split == "val" and not _names_data(contenders[0][0].overrides)
    first_rows, second_rows = (
        _list_eligible_rows(contender, data, split, needs_validated)
        for contender, data in zip(contenders, all_data, strict=True)
    )
    rows = np.intersect1d(first_rows, second_rows)
    if len(rows) < 2:
        raise UserError(
            f"The models share {len(rows)} {split} example(s) that neither trained on. Score them "
            "on a test set, with split=test, or on other data, with dataset.root=FOLDER."
        )
    if len(rows) < max(len(first_rows), len(second_rows)):
        log.info(
            "The models share %s %s examples that neither trained on.", f"{len(rows):,}", split
        )
    return [merge_splits([scored.data for scored in data], split, rows) for data in all_data]


def _list_eligible_rows(
    contender: Contender, all_data: Sequence[ScoredData], split: str, needs_validated: bool
) -> np.ndarray:
    """Return the rows of the split on which a contender may be scored.

    Several runs leave each row to those that did not train on it. An export of several runs cannot,
    so it may be scored only on the rows that suit them all.
    """
    rows_by_model = []
    for data, is_validated in all_data:
        rows = data.splits[split]
        rows_by_model.append(
            rows[is_validated[rows]] if needs_validated and is_validated is not None else rows
        )
    rows = np.unique(np.concatenate(rows_by_model))

    [model, *_] = contender
    for run in model.source_runs[1:] if isinstance(model, ScoredExport) else ():
        member = copy.copy(model)
        member.run = run
        [(data, _)] = list_ensemble_data([member], split)
        rows = np.intersect1d(rows, data.splits[split])
    return rows


def _evaluate(evaluator: Evaluator) -> Result:
    """Score one contender and bootstrap its metrics. Raise UserError if they have no interval."""
    reason = evaluator.task.no_interval
    if not reason:
        evaluation = evaluator.run()
        uncertainty = measure_uncertainty(evaluation, evaluator.pipeline.data)
        reason = uncertainty.no_interval
    if reason:
        raise UserError(f"These models cannot be compared with an interval, because {reason}.")

    prefix = f"{evaluator.split}/"
    estimates = {name.removeprefix(prefix): value for name, value in uncertainty.estimates.items()}
    return Result(evaluator, evaluation, estimates)


def _choose_metric(requested: str | None, results: Sequence[Result]) -> str:
    """Return the name of the requested metric, or else of A's objective, without the split."""
    first, second = results
    name = (requested or first.evaluator.task.objective).removeprefix("val/").removeprefix("test/")
    names = [name for name in first.estimates if name in second.estimates]
    if name not in names:
        overall_names = ", ".join(other for other in names if "/" not in other)
        raise UserError(
            f"These models have no metric {name} in common.{format_suggestion(name, names)} "
            f"Give metric= one of: {overall_names}."
        )
    return name


def _find_direction(metric: str, result: Result) -> str:
    """Return whether a metric is to be maximized or minimized."""
    task = result.evaluator.task
    if metric == task.objective.removeprefix("val/"):
        return str(task.direction)
    directions = {item.name: item.direction for item in task.build_metrics()}
    return directions.get(metrics.parse_metric_name(metric)) or metrics.infer_direction(metric)


def _describe_difference(first: Estimate, second: Estimate) -> dict[str, float]:
    """Return B minus A, with the ends of its paired 95% interval."""
    difference, low, high = compute_difference(first, second)
    return {"difference": difference, "low": low, "high": high}


def _judge(record: dict[str, Any]) -> dict[str, str]:
    """Return the `verdict` on B, and the `sentence` that says it with the figures."""
    verdict = "cannot be told apart"
    opening = "B cannot be told apart from A"
    if record["low"] > 0 or record["high"] < 0:
        is_better = (record["difference"] > 0) == (record["direction"] == "maximize")
        verdict = "better" if is_better else "worse"
        opening = f"B is {verdict} than A"
    sentence = (
        f"{opening}: {record['metric']} is {record['b']['value']:.4g} against "
        f"{record['a']['value']:.4g}, a difference of {record['difference']:+.3g} with a 95% "
        f"interval of {record['low']:+.3g} to {record['high']:+.3g}, on {record['examples']:,} "
        "examples."
    )
    return {"verdict": verdict, "sentence": sentence}


def _compare_metrics(results: Sequence[Result], by_class: bool) -> dict[str, dict[str, float]]:
    """Return both values and the difference of each overall metric, or of each class's metric."""
    first, second = (result.estimates for result in results)
    return {
        name: {"a": first[name].value, "b": second[name].value}
        | _describe_difference(first[name], second[name])
        for name in first
        if name in second and ("/" in name) == by_class
    }


def _write_files(folder: Path, record: dict[str, Any], results: Sequence[Result]) -> None:
    """Write compare.csv, with both models' answers, and the page of their disagreements."""
    first, second = (build_review(result.evaluator, result.evaluation.scores) for result in results)
    sections = []
    if first and second:
        _write_table(folder, first, second)
        sections = [_draw_wins(first, second, winner) for winner in ("B", "A")]
    is_right_or_wrong = "label" in results[0].evaluation.scores
    write_comparison_page(folder, record, sections, is_right_or_wrong)


def _write_table(folder: Path, first: Review, second: Review) -> None:
    """Write compare.csv, which has a row for each example."""
    rows: list[Sequence[object]] = [
        ("index", "path", "truth", "answer_a", "answer_b", "score_a", "score_b")
    ]
    for a, b in zip(sorted(first.rows), sorted(second.rows), strict=True):
        answers = a.prediction, b.prediction, a.score, b.score
        rows.append((a.example_index, a.path, a.ground_truth, *answers))
    write_csv(folder / "compare.csv", rows)


def _draw_wins(first: Review, second: Review, winner: str) -> Wins:
    """Return the examples on which one model makes the smaller error, with the clearest drawn."""
    better, worse = (second, first) if winner == "B" else (first, second)
    margins = {index: error - better.errors[index] for index, error in worse.errors.items()}
    # The sort is stable, so among equal margins the worse model's worst mistakes come first.
    rows = sorted(worse.rows, key=lambda row: -margins[row.example_index])
    rows = [row for row in rows if margins[row.example_index] > 0]

    shown = rows[:MAX_SHOWN_EXAMPLES]
    pictures = []
    for review in (first, second):
        indices = np.array([row.example_index for row in shown], int)
        pictures.append(dict(review.evaluator.draw_examples(indices)) if shown else {})
    disagreements = [
        Disagreement(row.path, *(tiles[row.example_index] for tiles in pictures)) for row in shown
    ]
    return Wins(winner, len(rows), disagreements)
