import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipelines import api
from pipelines.config import Config, Origin, repeating, saved
from pipelines.config.command_line import CommandLine
from pipelines.config.launching import launch
from pipelines.core import UserError
from pipelines.runs import job, sweep
from pipelines.tracking.ranking import print_ranking, summaries


def train(line: CommandLine) -> None:
    if saved.resumed_folder(line.settings) is not None and not line.help:
        api.train(*line.settings, *line.other_flags, *["-m"] * line.multirun)
        return
    line, repeats = repeating.expanded_line(line)
    if folder := launch(line, partial(_run, repeats)):
        print_ranking(summaries(folder))
        if failed := sweep.failed_jobs(folder):
            names = ", ".join(path.name for path in failed)
            raise UserError(f"{len(failed)} of the jobs in {folder} failed: {names}")
        print(f"For curves and pictures: pipelines report run={folder}")


def _run(repeats: str | None, folder: Path, config: Config, origin: Origin) -> float | None:
    origin = replace(origin, repeats=repeats)
    if origin.sweep:
        return sweep.run_in_process(folder, config, origin)
    logging.getLogger().setLevel(logging.WARNING)  # Hydra would show every library's chatter
    job.run_job(folder, config, origin)
    return None
