"""The `pipelines` command: one thin file a verb. TensorFlow is imported only once it is needed."""

import importlib
import importlib.metadata
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipelines.commands.arguments import call_verb
from pipelines.config import command_line
from pipelines.core import UserError, logs, suggestion

VERBS = {
    "train": "train a model, or sweep with -m",
    "sample": "copy a dataset's built-in sample, to show its layout",
    "preview": "draw examples before and after augmentation",
    "check": "read all the data and report every problem",
    "prepare": "make a dataset's format from ordinary files",
    "lr_find": "plot the loss against the learning rate, and suggest one",
    "evaluate": "measure a trained run",
    "mistakes": "list and show the examples that a run gets most wrong",
    "predict": "use a trained run on new inputs, or fill in a submission",
    "embed": "write images' features, and a map of their nearest neighbours",
    "export": "write a trained run as a SavedModel, or for ONNX or LiteRT",
    "report": "rank runs, and write report.html",
    "dashboard": "build a W&B workspace for runs",
    "cache": "show the cache's size, or clear it",
    "doctor": "show devices and versions, and time the loader and the step",
}
USAGE = "\n".join(
    ["Usage: pipelines VERB [KEY=VALUE ...]", "       pipelines VERB --help", ""]
    + [f"  {verb:<11}{summary}" for verb, summary in VERBS.items()]
)


def main(arguments: Sequence[str] | None = None) -> None:
    verb, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with as_command():
        if verb in ("-h", "--help"):
            print(USAGE)
        elif verb == "--version":
            print("image-pipelines", importlib.metadata.version("image-pipelines"))
        elif verb not in VERBS:
            raise UserError(f"There is no verb {verb}.{suggestion(verb, VERBS)}\n\n{USAGE}")
        else:
            function = getattr(importlib.import_module(f"{__name__}.{verb}"), verb)
            line = command_line.parse(rest or ["--help"] * (verb == "prepare"))
            function(line) if verb == "train" else call_verb(function, line)


@contextmanager
def as_command() -> Iterator[None]:
    """A user's mistake ends in a message and an exit status, with no traceback."""
    try:
        with logs.for_a_user():
            yield
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt as interruption:
        raise SystemExit(128 + getattr(interruption, "number", signal.SIGINT)) from None
