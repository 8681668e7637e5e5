"""The `pipelines train` command. Hydra prints its `--help`, from a template in conf/config.yaml."""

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
from pipelines.tracking.ranking import print_ranking
from pipelines.tracking.summaries import summarize_runs


def train(line: CommandLine) -> None:
    """Usage: pipelines train [OPTIONS] [OVERRIDES]

    Trains a model, and writes its config, checkpoints, metrics and pictures to a run folder. With
    no arguments, it trains a small classifier on the built-in sample of dataset=cifar.

      GROUP=NAME             choose a config file of a group, as in dataset=image_folder or
                             aug=strong; `pipelines train --help` lists them
      KEY=VALUE              change one setting, as in dataset.root=FOLDER or trainer.epochs=20
      hydra.run.dir=FOLDER   the run folder; default: a new one in outputs/, named by the time
      resume=FOLDER          resume that run from its last checkpoint; default: start a new run
      resume=auto            with hydra.run.dir: start, resume or do nothing, as that folder needs
      repeat=FOLDER          start a new run from that run's config, with your overrides on top;
                             default: start from the default config
      init_from=FOLDER       start a new run from that run's weights; default: none
      -m                     run a sweep, with a job for each combination of the listed values, as
                             in -m aug=none,strong seed=0,1; default: a single run
      --config-dir FOLDER    a folder of your own config files; default: none
      --cfg job              print every setting with its value, and do not train
    """
    if saved.get_resume_folder(line.settings) is not None and not line.help:
        # The flags are passed on so that they are rejected: resume=FOLDER takes none.
        flags = list(line.other_flags)
        if line.multirun:
            flags.append("-m")
        api.train(*line.settings, *flags)
        return

    expanded_line, repeated_folder = repeating.expand_command_line(line)
    sweep_folder = launch(expanded_line, partial(_run_job, repeated_folder))
    if sweep_folder:
        _report_sweep(sweep_folder)


def _run_job(
    repeated_folder: str | None, folder: Path, config: Config, origin: Origin
) -> float | None:
    """Run one job that Hydra launches. In a sweep, return its best objective for the sweeper."""
    origin = replace(origin, repeats=repeated_folder)
    if origin.sweep:
        return sweep.run_in_subprocess(folder, config, origin)

    # Hydra would otherwise show the info messages of every library.
    logging.getLogger().setLevel(logging.WARNING)
    job.run_job(folder, config, origin)
    return None


def _report_sweep(folder: Path) -> None:
    """Print a finished sweep's ranking. Raise UserError if any of its jobs failed."""
    print_ranking(summarize_runs(folder))
    failed_jobs = sweep.find_failed_jobs(folder)
    if failed_jobs:
        names = ", ".join(path.name for path in failed_jobs)
        raise UserError(f"{len(failed_jobs)} of the jobs in {folder} failed: {names}")
    print(f"For curves and pictures: pipelines report run={folder}")
