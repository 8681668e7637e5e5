"""The ranking of comparable runs, by the mean of their objective over seeds and folds."""

import os
import statistics
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipelines.core.names import to_printable
from pipelines.core.terminal import print_table
from pipelines.io.spreadsheet import write_csv
from pipelines.metrics.estimates import (
    Estimate,
    Interval,
    average_estimates,
    compute_difference,
    compute_seed_margin,
)
from pipelines.tracking.summaries import Leaderboard, RunSummary

SHOWN_COLUMNS = (
    *("rank", "settings", "mean", "low", "high", "deviation"),
    *("runs", "failed", "unfinished", "gap_to_best"),
)
# Columns that a release adds come last, so that the earlier ones keep their positions.
CSV_COLUMNS = (
    *("dataset", "objective", "direction", "rank", "settings", "mean", "deviation"),
    *("runs", "failed", "unfinished", "gap_to_best"),
    *("low", "high", "gap", "gap_low", "gap_high", "no_interval", "folder", "scored_on"),
)
SIGNIFICANCE_LEVEL = 0.05  # A gap with a higher p-value counts as within noise.
Row = dict[str, object]  # cells by column; an empty cell is left out


@dataclass(frozen=True)
class RankingEntry:
    """One row of a ranking: the runs that differ only in their seed or fold."""

    settings: str
    runs: list[RunSummary]

    @property
    def scored_runs(self) -> list[RunSummary]:
        """The runs that have finished with a score."""
        return [run for run in self.runs if run.best_value is not None]

    @property
    def best_values(self) -> list[float]:
        """The best value of the objective in each finished run."""
        return [run.best_value for run in self.runs if run.best_value is not None]

    @property
    def best_run(self) -> RunSummary:
        """The run with the best score, or else the first run."""
        choose = max if self.runs[0].leaderboard.direction == "maximize" else min
        return choose(self.scored_runs, key=lambda run: run.best_value or 0, default=self.runs[0])

    @property
    def folds(self) -> set[str | None]:
        """The folds that have a finished run. Runs without folds count as the fold None."""
        return {run.varied.get("dataset.fold") for run in self.scored_runs}

    @property
    def no_interval(self) -> str | None:
        """Why the entry has no interval, or None if all its finished runs have one."""
        return next((run.no_interval for run in self.scored_runs if not run.estimate), None)

    def to_row(self, rank: int, best: "RankingEntry") -> Row:
        """Return the entry's cells. `best` is the top entry."""
        values = self.best_values
        statuses = [run.status for run in self.runs]
        num_failed = statuses.count("failed")
        num_unfinished = len(statuses) - num_failed - statuses.count("finished")
        row: Row = {"settings": self.settings, "runs": len(values)}
        row |= {"failed": num_failed, "unfinished": num_unfinished}
        if not values:
            return row

        row |= {"rank": rank, "mean": statistics.fmean(values)}
        if len(values) > 1:
            row["deviation"] = statistics.stdev(values)
        if self.no_interval:
            row["no_interval"] = self.no_interval
        else:
            _, row["low"], row["high"] = self.compute_interval()
        if self is not best:
            row["gap_to_best"] = self.describe_gap(best)
            if gap := self.compute_gap(best):
                row["gap"], row["gap_low"], row["gap_high"] = gap
        return row

    def compute_interval(self) -> Interval:
        """Return the interval of the entry's mean, which allows for the examples and the seeds."""
        estimate = average_estimates([run.estimate for run in self.runs if run.estimate])
        margin = compute_seed_margin(self._average_by_seed(self.folds))
        interval = estimate.compute_interval().widen(margin)
        if estimate.scale == "number":
            return interval
        return interval._replace(low=max(interval.low, 0.0), high=min(interval.high, 1.0))

    def compute_gap(self, best: "RankingEntry") -> Interval | None:
        """Return this entry's mean minus the best one's, or None if either has no interval.

        It comes from a paired bootstrap, on the folds that both have, and allows for the seeds.
        """
        if self.no_interval or best.no_interval:
            return None
        common_folds = self.folds & best.folds
        pairs = [(entry, common_folds or entry.folds) for entry in (best, self)]
        gap = compute_difference(*(entry._average_folds(folds) for entry, folds in pairs))
        return gap.widen(
            compute_seed_margin(*(entry._average_by_seed(folds) for entry, folds in pairs))
        )

    def describe_gap(self, best: "RankingEntry") -> str:
        """Return, in words, whether the gap to the best entry is statistically significant."""
        gap = self.compute_gap(best)
        if gap:
            return "beyond noise" if gap.excludes_zero else "within noise"
        if min(len(self.best_values), len(best.best_values)) < 2:
            return "needs more seeds"
        return "beyond noise" if self._test_runs(best) < SIGNIFICANCE_LEVEL else "within noise"

    def _test_runs(self, best: "RankingEntry") -> float:
        """Return the p-value of the gap from the runs' scores alone, for runs with no bootstrap.

        The test is Welch's t-test. Entries with the same folds get a paired t-test instead,
        because some folds are simply harder than others.
        """
        from scipy import stats

        with warnings.catch_warnings(action="ignore"):  # SciPy warns if all scores are equal.
            if len(self.folds) > 1 and self.folds == best.folds:
                folds = list(self.folds)
                means = [
                    [statistics.fmean(entry._average_by_seed([fold])) for fold in folds]
                    for entry in (self, best)
                ]
                return float(stats.ttest_rel(*means).pvalue)
            return float(
                stats.ttest_ind(self.best_values, best.best_values, equal_var=False).pvalue
            )

    def _average_folds(self, folds: Collection[str | None]) -> Estimate:
        """Return the estimate of the mean over these folds, with each fold's seeds averaged."""
        by_fold = defaultdict(list)
        for run in self.runs:
            if run.estimate and run.varied.get("dataset.fold") in folds:
                by_fold[run.varied.get("dataset.fold")].append(run.estimate)
        return average_estimates([average_estimates(estimates) for estimates in by_fold.values()])

    def _average_by_seed(self, folds: Collection[str | None]) -> list[float]:
        """Return the mean over these folds for each seed that has finished them all."""
        by_seed: dict[str | None, dict[str | None, float]] = defaultdict(dict)
        for run in self.runs:
            if run.best_value is not None and run.varied.get("dataset.fold") in folds:
                by_seed[run.varied.get("seed")][run.varied.get("dataset.fold")] = run.best_value
        complete = [values for values in by_seed.values() if len(values) == len(folds)]
        return [statistics.fmean(values.values()) for values in complete]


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


def build_ranking_rows(entries: list[RankingEntry]) -> list[Row]:
    """Return a row for each entry. The entries must be sorted best first."""
    return [entry.to_row(rank, entries[0]) for rank, entry in enumerate(entries, 1)]


def select_cells(rows: Sequence[Row], columns: Sequence[str]) -> list[list[object]]:
    """Return each row's cells in these columns, with "" for an empty one."""
    return [[row.get(column, "") for column in columns] for row in rows]


def describe_ranking(entries: list[RankingEntry]) -> list[str]:
    """Return sentences on how far the top entry leads, and on entries that have no interval."""
    scored = [entry for entry in entries if entry.best_values]
    sentences = []
    if len(scored) > 1 and (gap := scored[1].compute_gap(scored[0])):
        sign = -1 if scored[0].runs[0].leaderboard.direction == "maximize" else 1
        low, high = sorted((sign * gap.low, sign * gap.high))
        first, second = scored[0].settings, scored[1].settings
        if gap.excludes_zero and low > 0:
            verdict = f"{first} is better than {second}"
        else:
            verdict = f"{first} and {second} cannot be told apart"
        sentences.append(
            f"{verdict}: the lead is {sign * gap.value + 0:.3g}, with a 95% interval of {low:.3g} "
            f"to {high:.3g}."
        )
    for entry in scored:
        if entry.no_interval:
            sentences.append(f"{entry.settings} has no interval, because {entry.no_interval}.")
    return sentences


def print_ranking(runs: list[RunSummary]) -> None:
    """Rank the runs, and print a table for each leaderboard, with what it shows."""
    for leaderboard, entries in rank_runs(runs).items():
        cells = select_cells(build_ranking_rows(entries), SHOWN_COLUMNS)
        print_table(str(leaderboard), SHOWN_COLUMNS, cells)
        for sentence in describe_ranking(entries):
            print(to_printable(sentence))


def write_ranking(path: Path, runs: list[RunSummary]) -> None:
    """Rank the runs, and write all leaderboards to one CSV file."""
    rows = []
    for leaderboard, entries in rank_runs(runs).items():
        for entry, row in zip(entries, build_ranking_rows(entries), strict=True):
            folder = os.path.relpath(entry.best_run.folder.path.resolve(), path.parent.resolve())
            rows.append(leaderboard._asdict() | row | {"folder": Path(folder).as_posix()})
    write_csv(path, [CSV_COLUMNS, *select_cells(rows, CSV_COLUMNS)])
