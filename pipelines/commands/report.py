"""The `pipelines report` command."""

from pathlib import Path

from pipelines.core.terminal import print_table
from pipelines.tracking.out_of_fold import OUT_OF_FOLD_FILE, build_pooled_table, write_out_of_fold
from pipelines.tracking.ranking import print_ranking, rank_runs, write_ranking
from pipelines.tracking.summaries import summarize_runs


def report(*, run: Path, output: Path | None = None) -> None:
    """Usage: pipelines report run=FOLDER [output=FOLDER]

    Ranks the runs in a folder by their best validation score, with 95% intervals, and prints the
    ranking. Runs that were scored on different examples get separate tables. Writes it to
    ranking.csv, and to report.html, a single file that also has curves and pictures. For
    cross-validation runs, also prints the score of all folds together, and writes their predictions
    to out_of_fold.csv. Needs no account and no network.

      run=FOLDER      a run's folder, or a folder of runs such as a sweep's; required
      output=FOLDER   where to write the files; default: the folder that run= names
    """
    from pipelines.tracking.report_page import write_report

    runs = summarize_runs(run)
    print_ranking(runs)
    for leaderboard, entries in rank_runs(runs).items():
        pooled_table = build_pooled_table(entries)
        if pooled_table:
            header, *rows = pooled_table
            title = f"{leaderboard.dataset}: out of fold, pooled"
            print_table(title, [str(name) for name in header], rows)

    folder = output or run
    write_ranking(folder / "ranking.csv", runs)
    out_of_fold_file = None
    try:
        if write_out_of_fold(folder, runs):
            out_of_fold_file = OUT_OF_FOLD_FILE
    finally:
        # The report is written even if the folds' predictions cannot be joined.
        write_report(folder, run.absolute().name, runs, out_of_fold_file)

    print(f"Written to {folder / 'report.html'} and {folder / 'ranking.csv'}")
    if out_of_fold_file:
        print(f"The folds' predictions are joined in {folder / out_of_fold_file}")
