"""The base class of loggers. The run folder gets everything, whichever logger is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

Pictures = Mapping[str, Image.Image]


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """The description of a run that a logger gets when training starts."""

    folder: Path
    id: str  # stays the same when the run is resumed
    name: str
    group: str | None  # the name of the sweep that the run belongs to
    config: dict[str, Any]
    note: str | None  # a notice that the data is the built-in sample; None for other data


class Logger(ABC):
    """Sends a run's metrics and pictures to an experiment tracker. Only `log` is required."""

    def start(self, run: RunInfo) -> None:  # noqa: B027
        """Prepare to log a run. Called before the first step, and again at each resume."""

    @abstractmethod
    def log(self, step: int, metrics: Mapping[str, float], pictures: Pictures) -> None:
        """Log the metrics and pictures of one training step. Both are keyed by name."""

    def log_mistakes(self, rows: Sequence[Mapping[str, Any]]) -> None:  # noqa: B027
        """Log the first rows of mistakes.csv, each with a `picture`. Called at the end of a run."""

    def finish(self, results: Mapping[str, Any]) -> None:  # noqa: B027
        """Close the log, given the contents of results.json. Called even if the run failed."""

    def __str__(self) -> str:
        """Return the logger's name, for messages."""
        return type(self).__name__
