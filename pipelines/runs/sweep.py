"""Running each job of a sweep in a process of its own.

Whichever launcher started it, a job then gives exactly the results of the same config run alone,
frees all its memory when it finishes, and cannot crash the other jobs.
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

# This file marks a job whose latest attempt failed, even if only its settings were rejected.
FAILED_MARKER = ".failed"
MAX_GRACE_SECONDS = 3600


def run_in_subprocess(folder: Path, config: Config, origin: Origin) -> float:
    """Run one job of a sweep in a child process, and return its best objective for the sweeper.

    A failed job gets the worst possible value, which is plus or minus infinity.
    """
    folder = _reuse_earlier_folder(folder, origin)
    (folder / FAILED_MARKER).touch()
    exit_status = _run_child([str(folder), config | {"resume": "auto"}, asdict(origin)])

    run = RunFolder(folder)
    if exit_status == 0:
        (folder / FAILED_MARKER).unlink()
    elif exit_status < 0 and run.read_results().get("status") != "finished":
        cause = f"The job was killed by {signal.Signals(-exit_status).name}. Did memory run out?"
        run.update_results(status="failed", error=cause)
        with logs.log_to_file(run.log_path):
            log.error("%s", cause)

    task_config = config["task"]
    direction = task_config.get("direction") or run.read_results().get("direction")
    worst_value = -math.inf if direction == "maximize" else math.inf
    if exit_status != 0:
        return worst_value
    results = run.read_results()
    if not results["best"]:
        return worst_value

    best_value = float(results["best"]["metrics"][results["objective"]])
    if direction == results["direction"]:
        return best_value
    if origin.searches:
        log.info(
            "The search is set to %s, but %s improves in the other direction, so it is negated.",
            direction,
            task_config["objective"],
        )
    return -best_value


def run_requested_job() -> None:
    """Read a job from stdin and run it. This is the child's side of `run_in_subprocess`."""
    folder, config, origin = json.loads(sys.stdin.readline())

    def stop_when_orphaned() -> None:
        """Wait until the sweep's process is gone, and then stop this job with SIGTERM."""
        os.read(sys.stdin.fileno(), 1)  # This returns when the parent exits and the pipe closes.
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    run_job(Path(folder), config, Origin(**origin))


def find_failed_jobs(sweep_folder: Path) -> list[Path]:
    """Return the folders of the sweep's jobs whose latest attempt failed."""
    return sorted(marker.parent for marker in sweep_folder.glob(f"*/{FAILED_MARKER}"))


def _run_child(request: list[object]) -> int:
    """Send a job to a new child process, wait for the child, and return its exit status.

    Stop signals are forwarded to the child, and raised again in this process once it has exited.
    """
    received_signals: list[int] = []
    command = [sys.executable, "-m", "pipelines.commands.sweep_job"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=environment) as child:

        def forward_signal(signal_number: int) -> None:
            """Remember a stop signal, and pass it on to the job's process."""
            received_signals.append(signal_number)
            child.send_signal(signal_number)

        with signals.handle_stop_signals(forward_signal):
            print(json.dumps(request), file=child.stdin, flush=True)
            exit_status = child.wait()

    if received_signals:
        _reraise_signals(received_signals)
    return exit_status


def _reraise_signals(received_signals: list[int]) -> NoReturn:
    """Pass the signals to their original handlers, now that the job has saved, and then stop.

    Slurm preempts with TERM, which submitit ignores, and then with USR2, on which it requeues.
    """
    for signal_number in received_signals:
        if callable(signal.getsignal(signal_number)):
            signal.raise_signal(signal_number)
    if received_signals[0] == signal.SIGTERM and callable(signal.getsignal(signal.SIGUSR2)):
        time.sleep(MAX_GRACE_SECONDS)  # Either USR2 or Slurm's KILL ends this wait.
    raise signals.Interrupted(received_signals[0])


def _reuse_earlier_folder(folder: Path, origin: Origin) -> Path:
    """Return the folder of an earlier job with the same overrides, or `folder` if there is none.

    Sweeping one more key renames every job, and jobs that have run must not run again. Only an
    empty `folder` is replaced, and it is then deleted.
    """
    if any(folder.iterdir()):
        return folder
    overrides = {*origin.overrides, "resume=auto"}
    for run in find_runs(folder.parent):
        if {*run.read_record()["origin"]["overrides"], "resume=auto"} == overrides:
            folder.rmdir()
            return run.path
    return folder
