"""The entry point of the child process that a sweep starts for each of its jobs."""

from pipelines.commands import exit_on_user_error
from pipelines.runs.sweep import run_requested_job

if __name__ == "__main__":
    with exit_on_user_error():
        run_requested_job()
