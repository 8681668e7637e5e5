from pathlib import Path

from pipelines.tracking.ranking import print_ranking, summaries, write_ranking


def report(*, run: Path, output: Path | None = None) -> None:
    """Usage: pipelines report run=RUN_OR_SWEEP_FOLDER [output=FOLDER]

    Ranks the runs in a folder, and writes ranking.csv and a self-contained report.html there,
    or in `output`. Needs no account and no network.
    """
    from pipelines.tracking.report_page import write_page

    runs = summaries(run)
    folder = output or run
    print_ranking(runs)
    write_ranking(folder / "ranking.csv", runs)
    write_page(folder / "report.html", run.absolute().name, runs)
    print(f"Written to {folder / 'report.html'} and {folder / 'ranking.csv'}")
