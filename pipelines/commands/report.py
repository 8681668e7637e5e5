from pathlib import Path

from pipelines.core.terminal import print_table
from pipelines.tracking import out_of_fold
from pipelines.tracking.ranking import print_ranking, ranked, summaries, write_ranking


def report(*, run: Path, output: Path | None = None) -> None:
    """Usage: pipelines report run=RUN_OR_SWEEP_FOLDER [output=FOLDER]

    Ranks the runs in a folder, and writes ranking.csv and a self-contained report.html there,
    or in `output`. Runs over folds also get their pooled score, and out_of_fold.csv.
    Needs no account and no network.
    """
    from pipelines.tracking.report_page import write_report

    runs = summaries(run)
    folder = output or run
    print_ranking(runs)
    for board, entries in ranked(runs).items():
        if table := out_of_fold.pooled_table(entries):
            print_table(
                f"{board.dataset}: out of fold, pooled", list(map(str, table[0])), table[1:]
            )
    write_ranking(folder / "ranking.csv", runs)
    joined = None
    try:
        joined = out_of_fold.FILE if out_of_fold.write_out_of_fold(folder, runs) else None
    finally:
        write_report(folder, run.absolute().name, runs, joined)
    print(f"Written to {folder / 'report.html'} and {folder / 'ranking.csv'}")
    if joined:
        print(f"The folds' predictions are joined in {folder / joined}")
