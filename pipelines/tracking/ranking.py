"""The ranking of the runs in a folder, by the mean of their objective over seeds and folds."""

import statistics
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.core import UserError, log
from pipelines.core.terminal import print_table
from pipelines.io.spreadsheet import write_csv
from pipelines.io.storage import DamagedFileError
from pipelines.tracking.run_folder import RunFolder, find_runs

IGNORED_KEY_PREFIXES = ("resume", "logger", "hydra", "sweep")  # These do not affect the result.
REPETITION_KEYS = ("seed", "dataset.fold")  # Runs that differ only in these are ranked together.
RANKING_COLUMNS = (
    "rank",
    "settings",
    "mean",
    "deviation",
    "runs",
    "failed",
    "unfinished",
    "gap_to_best",
)
SIGNIFICANCE_LEVEL = 0.05  # A gap with a higher p-value counts as within noise.


class Leaderboard(NamedTuple):
    """The dataset, objective and direction that runs must share to be ranked against each other."""

    dataset: str
    objective: str
    direction: str

    def __str__(self) -> str:
        """Return the ranking's title, with its dataset, objective and direction."""
        better = "higher" if self.direction == "maximize" else "lower"
        return f"{self.dataset}: best {self.objective}, {better} is better"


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

    @property
    def settings(self) -> str:
        """The varied overrides as text, without the seed, the fold and the dataset."""
        hidden_keys = (*REPETITION_KEYS, "dataset")
        overrides = [
            f"{key}={value}" for key, value in self.varied.items() if key not in hidden_keys
        ]
        return " ".join(overrides) or "(nothing varied)"


@dataclass(frozen=True)
class RankingEntry:
    """One row of a ranking: the runs that differ only in their seed or fold."""

    settings: str
    runs: list[RunSummary]

    @property
    def best_values(self) -> list[float]:
        """The best value of the objective in each finished run."""
        return [run.best_value for run in self.runs if run.best_value is not None]

    def to_row(self, rank: int, best: "RankingEntry") -> list[object]:
        """Return the entry's cells in the order of RANKING_COLUMNS. `best` is the top entry."""
        values = self.best_values
        statuses = [run.status for run in self.runs]
        num_failed = statuses.count("failed")
        num_unfinished = len(statuses) - num_failed - statuses.count("finished")
        counts = [len(values), num_failed, num_unfinished]
        if not values:
            return ["", self.settings, "", "", *counts, ""]

        std = statistics.stdev(values) if len(values) > 1 else ""
        gap = "" if self is best else self.describe_gap(best)
        return [rank, self.settings, statistics.fmean(values), std, *counts, gap]

    def describe_gap(self, best: "RankingEntry") -> str:
        """Return, in words, whether the gap to the best entry is statistically significant.

        The test is Welch's t-test. Entries with the same folds get a paired t-test instead,
        because some folds are simply harder than others.
        """
        from scipy import stats

        if min(len(self.best_values), len(best.best_values)) < 2:
            return "needs more seeds"

        fold_means = self._average_by_fold()
        best_fold_means = best._average_by_fold()
        with warnings.catch_warnings(action="ignore"):  # SciPy warns if all scores are equal.
            if len(fold_means) > 1 and fold_means.keys() == best_fold_means.keys():
                paired_means = [best_fold_means[fold] for fold in fold_means]
                test = stats.ttest_rel(list(fold_means.values()), paired_means)
            else:
                test = stats.ttest_ind(self.best_values, best.best_values, equal_var=False)
        return "beyond noise" if test.pvalue < SIGNIFICANCE_LEVEL else "within noise"

    def _average_by_fold(self) -> dict[str | None, float]:
        """Return each fold's mean objective over seeds. Runs without a fold are under None."""
        values_by_fold = defaultdict(list)
        for run in self.runs:
            if run.best_value is not None:
                values_by_fold[run.varied.get("dataset.fold")].append(run.best_value)
        return {fold: statistics.fmean(values) for fold, values in values_by_fold.items()}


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

    # A run that stopped before it saw the data still has the objective "auto", so it is listed
    # under the objective of another run.
    objectives = (run.read_results().get("objective") for run in runs)
    fallback_objective = next((name for name in objectives if name != "auto"), "auto")

    summaries = []
    for run, origin, settings in zip(runs, origins, settings_by_run, strict=True):
        results = run.read_results()
        dataset = origin["choices"].get("dataset") or "data"
        if results.get("data") == "sample":
            dataset += " (built-in sample)"
        objective = results.get("objective")
        if objective == "auto":
            objective = fallback_objective
        leaderboard = Leaderboard(dataset, objective or "", results.get("direction", ""))

        name = "/".join(run.path.relative_to(folder.absolute()).parts) or run.path.name
        varied = {key: settings[key] for key in varied_keys if key in settings}
        summaries.append(RunSummary(run, name, leaderboard, varied, results))
    return summaries


def rank_runs(runs: list[RunSummary]) -> dict[Leaderboard, list[RankingEntry]]:
    """Return each leaderboard's entries, best first. Entries with no score come last."""
    grouped: dict[Leaderboard, dict[str, list[RunSummary]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        grouped[run.leaderboard][run.settings].append(run)

    ranking = {}
    for leaderboard, runs_by_settings in grouped.items():
        entries = [RankingEntry(settings, group) for settings, group in runs_by_settings.items()]
        scored = [entry for entry in entries if entry.best_values]
        unscored = [entry for entry in entries if not entry.best_values]
        sign = -1 if leaderboard.direction == "maximize" else 1
        scored.sort(key=lambda entry: sign * statistics.fmean(entry.best_values))
        ranking[leaderboard] = scored + unscored
    return ranking


def build_ranking_rows(entries: list[RankingEntry]) -> list[list[object]]:
    """Return a table row for each entry. The entries must be sorted best first."""
    return [entry.to_row(rank, entries[0]) for rank, entry in enumerate(entries, 1)]


def print_ranking(runs: list[RunSummary]) -> None:
    """Rank the runs, and print a table for each leaderboard."""
    for leaderboard, entries in rank_runs(runs).items():
        print_table(str(leaderboard), RANKING_COLUMNS, build_ranking_rows(entries))


def write_ranking(path: Path, runs: list[RunSummary]) -> None:
    """Rank the runs, and write all leaderboards to one CSV file."""
    rows = [
        [*leaderboard, *row]
        for leaderboard, entries in rank_runs(runs).items()
        for row in build_ranking_rows(entries)
    ]
    write_csv(path, [[*Leaderboard._fields, *RANKING_COLUMNS], *rows])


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
