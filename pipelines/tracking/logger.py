"""What a logger is. The run folder gets everything, whichever one is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

Pictures = Mapping[str, Image.Image]


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    folder: Path
    id: str  # the same after a resume
    name: str
    group: str | None  # a sweep's name
    config: dict[str, Any]
    note: str | None  # says so, where the data is the built-in sample


class Logger(ABC):
    def start(self, run: RunInfo) -> None:  # noqa: B027
        """Before the first step, and again at each resume."""

    @abstractmethod
    def log(self, step: int, metrics: Mapping[str, float], pictures: Pictures) -> None: ...

    def log_mistakes(self, rows: Sequence[Mapping[str, Any]]) -> None:  # noqa: B027
        """At a run's end: the first rows of mistakes.csv, each with its `picture`."""

    def finish(self, results: Mapping[str, Any]) -> None:  # noqa: B027
        """With results.json, however the run ended."""

    def __str__(self) -> str:
        return type(self).__name__
