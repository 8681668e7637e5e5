"""Comparing the runs in a folder."""

import statistics
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.core import UserError, log
from pipelines.core.terminal import print_table
from pipelines.io.spreadsheet import write_csv
from pipelines.io.storage import Damaged
from pipelines.tracking.run_folder import RunFolder, find_runs

NOT_SETTINGS = ("resume", "logger", "hydra", "sweep")
REPEATS = ("seed", "dataset.fold")
COLUMNS = ("rank", "settings", "mean", "deviation", "runs", "failed", "unfinished", "gap_to_best")
CHANCE = 0.05  # a gap that chance gives more often than this is within noise


class Leaderboard(NamedTuple):
    """Runs are ranked against each other only where all of these agree."""

    dataset: str
    objective: str
    direction: str

    def __str__(self) -> str:
        better = "higher" if self.direction == "maximize" else "lower"
        return f"{self.dataset}: best {self.objective}, {better} is better"


@dataclass(frozen=True)
class Summary:
    run: RunFolder
    name: str
    leaderboard: Leaderboard
    varied: dict[str, str]  # the overrides in which the runs differ
    results: dict[str, Any]

    @property
    def status(self) -> str:
        return str(self.results.get("status", "failed"))

    @property
    def value(self) -> float | None:
        best = self.results.get("best") if self.status == "finished" else None
        return best["metrics"][self.leaderboard.objective] if best else None

    @property
    def settings(self) -> str:
        shown = [f"{k}={v}" for k, v in self.varied.items() if k not in (*REPEATS, "dataset")]
        return " ".join(shown) or "(nothing varied)"


@dataclass(frozen=True)
class Entry:
    """The runs that differ only in their seed or fold."""

    settings: str
    runs: list[Summary]

    @property
    def values(self) -> list[float]:
        return [run.value for run in self.runs if run.value is not None]

    def row(self, rank: int, best: "Entry") -> list[object]:
        values, statuses = self.values, [run.status for run in self.runs]
        mean = statistics.fmean(values) if values else ""
        deviation = statistics.stdev(values) if len(values) > 1 else ""
        failed = statuses.count("failed")
        unfinished = len(statuses) - failed - statuses.count("finished")
        gap = self.gap_to(best) if values and self is not best else ""
        counts = len(values), failed, unfinished
        return [rank if values else "", self.settings, mean, deviation, *counts, gap]

    def gap_to(self, best: "Entry") -> str:
        """By Welch's t-test; or a paired one over the same folds, as some folds are just harder."""
        from scipy import stats

        if min(len(self.values), len(best.values)) < 2:
            return "needs more seeds"
        ours, theirs = self._by_fold(), best._by_fold()
        with warnings.catch_warnings(action="ignore"):  # about runs that all score alike
            if len(ours) > 1 and ours.keys() == theirs.keys():
                test = stats.ttest_rel(list(ours.values()), [theirs[fold] for fold in ours])
            else:
                test = stats.ttest_ind(self.values, best.values, equal_var=False)
        return "beyond noise" if test.pvalue < CHANCE else "within noise"

    def _by_fold(self) -> dict[str | None, float]:
        values = defaultdict(list)
        for run in self.runs:
            if run.value is not None:
                values[run.varied.get("dataset.fold")].append(run.value)
        return {fold: statistics.fmean(each) for fold, each in values.items()}


def summaries(folder: Path) -> list[Summary]:
    runs = list(filter(_is_readable, find_runs(folder.absolute())))
    if not runs:
        raise UserError(f"{folder} {'holds no runs' if folder.is_dir() else 'does not exist'}.")
    origins = [run.record()["origin"] for run in runs]
    settings = [_settings(origin) for origin in origins]
    keys = sorted({key for each in settings for key in each})
    varied = [key for key in keys if len({each.get(key) for each in settings}) > 1]
    found = []
    # A run that ended before it saw the data has not chosen its objective.
    chosen = next((k for run in runs if (k := run.results().get("objective")) != "auto"), "auto")
    for run, origin, own in zip(runs, origins, settings, strict=True):
        results = run.results()
        dataset = origin["choices"].get("dataset") or "data"
        dataset += " (built-in sample)" if results.get("data") == "sample" else ""
        objective = chosen if results.get("objective") == "auto" else results.get("objective")
        board = Leaderboard(dataset, objective or "", results.get("direction", ""))
        name = "/".join(run.path.relative_to(folder.absolute()).parts) or run.path.name
        found.append(Summary(run, name, board, {k: own[k] for k in varied if k in own}, results))
    return found


def ranked(runs: list[Summary]) -> dict[Leaderboard, list[Entry]]:
    grouped: dict[Leaderboard, dict[str, list[Summary]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        grouped[run.leaderboard][run.settings].append(run)
    ranking = {}
    for leaderboard, groups in grouped.items():
        sign = -1 if leaderboard.direction == "maximize" else 1
        entries = [Entry(settings, members) for settings, members in groups.items()]
        scored = [entry for entry in entries if entry.values]
        scored.sort(key=lambda entry: sign * statistics.fmean(entry.values))
        ranking[leaderboard] = scored + [entry for entry in entries if not entry.values]
    return ranking


def rows(entries: list[Entry]) -> list[list[object]]:
    return [entry.row(rank, entries[0]) for rank, entry in enumerate(entries, 1)]


def print_ranking(runs: list[Summary]) -> None:
    for leaderboard, entries in ranked(runs).items():
        print_table(str(leaderboard), COLUMNS, rows(entries))


def write_ranking(path: Path, runs: list[Summary]) -> None:
    table = [[*board, *row] for board, entries in ranked(runs).items() for row in rows(entries)]
    write_csv(path, [[*Leaderboard._fields, *COLUMNS], *table])


def _is_readable(run: RunFolder) -> bool:
    """One damaged run must not cost the report on the others."""
    try:
        run.record()
    except Damaged as error:
        log.warning("%s", error)
        return False
    return True


def _settings(origin: dict[str, Any]) -> dict[str, str]:
    pairs = (override.partition("=") for override in origin["overrides"])
    given = {key.lstrip("+"): value.strip("'") for key, _, value in pairs}
    given = {"dataset.fold": "0"} | given if "dataset.folds" in given else given
    return {key: value for key, value in given.items() if not key.startswith(NOT_SETTINGS)}
