import logging
from collections.abc import Sequence
from pathlib import Path

from pipelines.config import Config, grammar
from pipelines.config.launching import launch
from pipelines.config.saved import Origin
from pipelines.errors import UserError
from pipelines.runs import job, sweeping
from pipelines.tracking.ranking import print_ranking, summaries


def main(arguments: Sequence[str]) -> None:
    resumed = [each for each in arguments if grammar.key_of(each) == "resume"]
    folder = resumed[-1].partition("=")[2].strip("'\"") if resumed else "null"
    if folder not in ("auto", "null"):
        overrides = [each for each in arguments if each not in resumed]
        if not folder or any(each.startswith(("-", "hydra.")) for each in overrides):
            raise UserError(
                "resume=RUN_FOLDER takes a folder, and only KEY=VALUE overrides. To resume a "
                "sweep, repeat its command with hydra.sweep.dir=FOLDER resume=auto."
            )
        job.resume(folder, overrides)
    elif sweep := launch(arguments, _run):
        print_ranking(summaries(sweep))
        if failed := sweeping.failed_jobs(sweep):
            names = ", ".join(path.name for path in failed)
            raise UserError(f"{len(failed)} of the jobs in {sweep} failed: {names}")
        print(f"For curves and pictures: pipelines report run={sweep}")


def _run(folder: Path, config: Config, origin: Origin) -> float | None:
    if origin.sweep:
        return sweeping.run_in_process(folder, config, origin)
    logging.getLogger().setLevel(logging.WARNING)  # Hydra would show every library's chatter
    job.run_job(folder, config, origin)
    return None
