"""The runs in a folder, each with its results and the leaderboard that it belongs on."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.core import UserError, log
from pipelines.io.storage import DamagedFileError
from pipelines.metrics.estimates import Estimate
from pipelines.tracking.run_folder import RunFolder, find_runs
from pipelines.tracking.validation_sets import ValidationSet, read_validation_set

IGNORED_KEY_PREFIXES = ("resume", "logger", "hydra", "sweep")  # These do not affect the result.
REPETITION_KEYS = ("seed", "dataset.fold")  # Runs that differ only in these are ranked together.
SAMPLE_NOTE = " (built-in sample)"


class Leaderboard(NamedTuple):
    """A table of runs that have one objective and the same validation examples."""

    dataset: str
    objective: str
    direction: str
    scored_on: str

    def __str__(self) -> str:
        """Return the ranking's title, with its dataset, objective, examples and direction."""
        better = "higher" if self.direction == "maximize" else "lower"
        return f"{self.dataset}: best {self.objective} on {self.scored_on}, {better} is better"


@dataclass(frozen=True)
class RunSummary:
    """One run's results, and how its overrides differ from those of the runs beside it."""

    folder: RunFolder
    name: str
    leaderboard: Leaderboard
    varied: dict[str, str]  # this run's values of the overrides in which the runs differ
    results: dict[str, Any]

    @property
    def status(self) -> str:
        """The status in results.json, or "failed" if there is none."""
        return str(self.results.get("status", "failed"))

    @property
    def best_value(self) -> float | None:
        """The best value of the objective, or None if the run has none or has not finished."""
        best = self.results.get("best")
        if self.status != "finished" or not best:
            return None
        return best["metrics"][self.leaderboard.objective]

    @cached_property
    def estimate(self) -> Estimate | None:
        """The bootstrap of the best value, or None if the run has none."""
        return None if self.best_value is None else self.folder.read_estimate()

    @property
    def no_interval(self) -> str:
        """Why a finished run has no interval, as the end of a sentence with "because"."""
        if "no_interval" not in self.results:
            return "it is from an earlier release"
        return self.results["no_interval"] or "its bootstrap.json is missing or damaged"

    @property
    def settings(self) -> str:
        """The varied overrides as text, without the seed, the fold and the table's dataset."""
        hidden_keys = list(REPETITION_KEYS)
        if self.varied.get("dataset") == self.leaderboard.dataset.removesuffix(SAMPLE_NOTE):
            hidden_keys.append("dataset")
        overrides = [
            f"{key}={value}" for key, value in self.varied.items() if key not in hidden_keys
        ]
        return " ".join(overrides) or "(nothing varied)"


def summarize_runs(folder: Path) -> list[RunSummary]:
    """Return a summary of each readable run under the folder. Raise UserError if there is none."""
    runs = [run for run in find_runs(folder.absolute()) if _is_readable(run)]
    if not runs:
        raise UserError(f"{folder} {'holds no runs' if folder.is_dir() else 'does not exist'}.")

    origins = [run.read_record()["origin"] for run in runs]
    settings_by_run = [_parse_overrides(origin["overrides"]) for origin in origins]
    all_keys = sorted({key for settings in settings_by_run for key in settings})
    varied_keys = [
        key for key in all_keys if len({settings.get(key) for settings in settings_by_run}) > 1
    ]

    summaries = []
    for run, origin, settings in zip(runs, origins, settings_by_run, strict=True):
        results = run.read_results()
        dataset = origin["choices"].get("dataset") or "data"
        if results.get("data") == "sample":
            dataset += SAMPLE_NOTE
        goal = results.get("objective") or "", results.get("direction", "")
        name = "/".join(run.path.relative_to(folder.absolute()).parts) or run.path.name
        varied = {key: settings[key] for key in varied_keys if key in settings}
        summaries.append(RunSummary(run, name, Leaderboard(dataset, *goal, ""), varied, results))
    return _assign_leaderboards(summaries)


def _assign_leaderboards(runs: list[RunSummary]) -> list[RunSummary]:
    """Return the runs with their final leaderboards, which only comparable runs share."""
    sets = [read_validation_set(run.folder) for run in runs]
    members: dict[int, list[int]] = {}  # each leaderboard's runs, under its first run's position
    # Runs that know their examples come first, so that a run that failed early can join them.
    for position in sorted(range(len(runs)), key=lambda position: sets[position].names is None):
        run, examples = runs[position], sets[position]
        matches = (first for first in members if _can_join(run, examples, runs[first], sets[first]))
        members.setdefault(next(matches, position), []).append(position)

    assigned: dict[int, RunSummary] = {}
    title_counts: Counter[Leaderboard] = Counter()
    for first, positions in members.items():
        datasets = dict.fromkeys(runs[position].leaderboard.dataset for position in positions)
        board = runs[first].leaderboard._replace(
            dataset=", ".join(datasets), scored_on=str(sets[first])
        )
        title_counts[board] += 1
        if title_counts[board] > 1:
            note = f"set {title_counts[board]}, with other images or labels"
            board = board._replace(scored_on=f"{board.scored_on} ({note})")
        assigned |= {position: replace(runs[position], leaderboard=board) for position in positions}
    return [assigned[position] for position in range(len(runs))]


def _can_join(
    run: RunSummary, examples: ValidationSet, other: RunSummary, other_examples: ValidationSet
) -> bool:
    """Return whether a run belongs on the leaderboard of another, given what each was scored on."""
    board, other_board = run.leaderboard, other.leaderboard
    has_same_goal = (board.objective, board.direction) == (
        other_board.objective,
        other_board.direction,
    )
    if run.best_value is None and examples.names is None:
        # It stopped before it saw its data, so its objective may still be "auto".
        return examples.root == other_examples.root and (has_same_goal or board.objective == "auto")
    return has_same_goal and examples.matches(other_examples)


def _is_readable(run: RunFolder) -> bool:
    """Return whether the run's run.json can be read, and log a warning if it is damaged.

    One damaged run must not prevent the report on the others.
    """
    try:
        run.read_record()
    except DamagedFileError as error:
        log.warning("%s", error)
        return False
    return True


def _parse_overrides(overrides: list[str]) -> dict[str, str]:
    """Return a run's overrides by key, leaving out those that do not affect its result."""
    settings = {}
    for override in overrides:
        key, _, value = override.partition("=")
        settings[key.lstrip("+")] = value.strip("'")
    if "dataset.folds" in settings:
        settings = {"dataset.fold": "0"} | settings
    return {
        key: value for key, value in settings.items() if not key.startswith(IGNORED_KEY_PREFIXES)
    }
