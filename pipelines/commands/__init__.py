"""The `pipelines` program, with a module for each command. TensorFlow is imported only if needed.

A command is the function that has the same name as its module. Its docstring is its `--help` and
its entry in docs/reference.md.
"""

import importlib
import importlib.metadata
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipelines.commands.arguments import call_command
from pipelines.config import command_line
from pipelines.core import UserError, format_suggestion, logs

COMMANDS = {
    "train": "train a model, or run a sweep with -m",
    "sample": "copy a dataset's built-in sample, to show its layout",
    "preview": "draw examples before and after augmentation",
    "check": "read all the data and report every problem",
    "prepare": "convert ordinary files to a dataset's format",
    "lr_find": "plot the loss against the learning rate, and suggest a rate",
    "evaluate": "compute a trained run's metrics",
    "mistakes": "list and show the examples that a run gets most wrong",
    "compare": "say which of two models is better, and how sure that is",
    "predict": "use a run or an export on images or video, or fill in a submission",
    "serve": "serve a run or an export over HTTP, with a page to try it",
    "embed": "write images' feature vectors, and a map of similar images",
    "export": "write a trained run as a SavedModel, or for ONNX or LiteRT",
    "report": "rank runs, and write report.html",
    "dashboard": "build a W&B workspace for runs",
    "cache": "show the cache's size, or clear it",
    "doctor": "show devices and versions, and time data loading and training",
}
USAGE = "\n".join(
    [
        "Usage: pipelines COMMAND [KEY=VALUE ...]",
        "       pipelines COMMAND --help",
        "",
        *(f"  {name:<11}{summary}" for name, summary in COMMANDS.items()),
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that the arguments name. They default to those of the process."""
    if arguments is None:
        arguments = sys.argv[1:]
    name, *command_arguments = arguments or ["--help"]

    with exit_on_user_error():
        if name in ("-h", "--help"):
            print(USAGE)
        elif name == "--version":
            print("image-pipelines", importlib.metadata.version("image-pipelines"))
        elif name in COMMANDS:
            _run_command(name, command_arguments)
        else:
            raise UserError(
                f"There is no command {name}.{format_suggestion(name, COMMANDS)}\n\n{USAGE}"
            )


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Show the log, and turn a UserError or an interruption into an exit with no traceback.

    The exit status is 1 for an error, and 128 plus the signal's number for an interruption.
    """
    try:
        with logs.report_to_user():
            yield
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt as interruption:
        raise SystemExit(128 + getattr(interruption, "number", signal.SIGINT)) from None


def _run_command(name: str, arguments: list[str]) -> None:
    """Import a command's module, parse its arguments, and call its function."""
    function = getattr(importlib.import_module(f"{__name__}.{name}"), name)
    if name == "prepare" and not arguments:
        arguments = ["--help"]
    line = command_line.parse(arguments)

    if name == "train":
        function(line)  # It takes Hydra's flags too, so it gets the whole command line.
    else:
        call_command(function, line)
