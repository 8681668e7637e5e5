"""Logging to the run folder and to the logger alike."""

from collections.abc import Callable, Mapping, Sequence

from PIL import Image

from pipelines.core import log
from pipelines.tracking.logger import Logger, Pictures, RunInfo
from pipelines.tracking.mistakes_page import COLUMNS, Row, write_table
from pipelines.tracking.run_folder import RunFolder


class Tracker:
    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.logger: Logger | None = None
        self.has_failed = False

    def start(self, logger: Logger | None, info: RunInfo) -> None:
        self.logger = logger
        self._tell(lambda logger: logger.start(info))

    def log(self, step: int, metrics: Mapping[str, float], pictures: Pictures) -> None:
        self.run.append_metrics(step, metrics)
        for name, picture in pictures.items():
            if "masks" not in picture.info:  # without its layers, it would show nothing
                self.run.write_picture(name, step, picture)
        self._tell(lambda logger: logger.log(step, metrics, pictures))

    def log_mistakes(self, rows: Sequence[Row], pictures: Mapping[int, Image.Image]) -> None:
        """The pictures are of the worst few, by their numbers."""
        write_table(self.run.path, rows)
        drawn = ((row.cells, pictures[row.number]) for row in rows if row.number in pictures)
        worst = [dict(zip(COLUMNS, cells, strict=True), picture=each) for cells, each in drawn]
        if worst:
            self._tell(lambda logger: logger.log_mistakes(worst))

    def finish(self) -> None:
        self._tell(lambda logger: logger.finish(self.run.results()))

    def _tell(self, call: Callable[[Logger], None]) -> None:
        """Nothing that goes wrong in a logger costs the training."""
        try:
            if self.logger is not None:
                call(self.logger)
        except Exception as error:
            if not self.has_failed:
                log.warning("%s failed; the run folder has everything: %s", self.logger, error)
            self.has_failed = True
