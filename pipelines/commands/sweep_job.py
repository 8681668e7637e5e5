"""The process that a sweep starts for each of its jobs."""

from pipelines.commands import as_command
from pipelines.runs.sweep import run_requested_job

if __name__ == "__main__":
    with as_command():
        run_requested_job()
