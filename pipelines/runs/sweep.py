"""A sweep's jobs, each in a process of its own.

So a job has the bits of the same config run alone, returns all its memory, and cannot take
the others down with it, whichever launcher started it.
"""

import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from pipelines.config import Config, Origin
from pipelines.core import log, logs, signals
from pipelines.runs.job import run_job
from pipelines.tracking.run_folder import RunFolder, find_runs

FAILED = ".failed"  # marks a job whose latest attempt failed, even if it was only refused
LONGEST_GRACE_SECONDS = 3600


def run_in_process(folder: Path, config: Config, origin: Origin) -> float:
    """The best value of the objective, for the sweeper. A failed job has the worst there is."""
    folder = _earlier_folder(folder, origin)
    request = [str(folder), config | {"resume": "auto"}, asdict(origin)]
    (folder / FAILED).touch()
    received: list[int] = []
    command = [sys.executable, "-m", "pipelines.commands.sweep_job"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=environment) as child:

        def pass_on(number: int) -> None:
            received.append(number)
            child.send_signal(number)

        with signals.handling(pass_on):
            print(json.dumps(request), file=child.stdin, flush=True)
            status = child.wait()
    if received:
        _hand_back(received)
    run = RunFolder(folder)
    if status == 0:
        (folder / FAILED).unlink()
    elif status < 0 and run.results().get("status") != "finished":
        cause = f"The job was killed by {signal.Signals(-status).name}. Did memory run out?"
        run.update_results(status="failed", error=cause)
        with logs.to_file(run.log):
            log.error("%s", cause)
    task = config["task"]
    direction = task.get("direction") or run.results().get("direction")
    if status or not (best := run.results()["best"]):
        return -math.inf if direction == "maximize" else math.inf
    if (is_against := direction != run.results()["direction"]) and origin.searches:
        log.info("The search is to %s, so it is given %s negated.", direction, task["objective"])
    return float(best["metrics"][run.results()["objective"]]) * (-1 if is_against else 1)


def _hand_back(received: list[int]) -> NoReturn:
    """Now that the job has saved, it is the turn of whoever had the signals.

    Slurm preempts with TERM, which submitit ignores, and then with USR2, on which it requeues.
    """
    for number in received:
        if callable(signal.getsignal(number)):
            signal.raise_signal(number)
    if received[0] == signal.SIGTERM and callable(signal.getsignal(signal.SIGUSR2)):
        time.sleep(LONGEST_GRACE_SECONDS)  # USR2 ends this wait, or else Slurm's KILL
    raise signals.Interrupted(received[0])


def _earlier_folder(folder: Path, origin: Origin) -> Path:
    """Sweeping one more key renames every job, and those that have run must not run again."""
    if any(folder.iterdir()):
        return folder
    wanted = {*origin.overrides, "resume=auto"}
    for run in find_runs(folder.parent):
        if {*run.record()["origin"]["overrides"], "resume=auto"} == wanted:
            folder.rmdir()
            return run.path
    return folder


def run_requested_job() -> None:
    """The other end of run_in_process."""
    folder, config, origin = json.loads(sys.stdin.readline())

    def stop_when_orphaned() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    run_job(Path(folder), config, Origin(**origin))


def failed_jobs(sweep: Path) -> list[Path]:
    return sorted(marker.parent for marker in sweep.glob(f"*/{FAILED}"))
