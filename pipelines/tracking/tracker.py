"""The tracker, through which the trainer logs to both the run folder and the logger."""

from collections.abc import Callable, Mapping, Sequence

from PIL import Image

from pipelines.core import log
from pipelines.tracking.logger import Logger, Pictures, RunInfo
from pipelines.tracking.mistakes_page import MISTAKES_COLUMNS, MistakeRow, write_mistakes_table
from pipelines.tracking.run_folder import RunFolder


class Tracker:
    """Writes metrics, pictures and mistakes to the run folder, and passes them to the logger."""

    def __init__(self, run: RunFolder) -> None:
        """Start tracking a run, with no logger attached yet."""
        self.run = run
        self.logger: Logger | None = None
        self.has_logger_failed = False

    def start(self, logger: Logger | None, info: RunInfo) -> None:
        """Start the logger, and use it from now on. With None, only the run folder is written."""
        self.logger = logger
        self._call_logger(lambda logger: logger.start(info))

    def log(self, step: int, metrics: Mapping[str, float], pictures: Pictures) -> None:
        """Save one step's metrics and pictures in the run folder, and pass them to the logger."""
        self.run.append_metrics(step, metrics)
        for name, picture in pictures.items():
            # A PNG file would lose the mask layers, and without them the picture shows nothing.
            if "masks" not in picture.info:
                self.run.write_picture(name, step, picture)
        self._call_logger(lambda logger: logger.log(step, metrics, pictures))

    def log_mistakes(self, rows: Sequence[MistakeRow], pictures: Mapping[int, Image.Image]) -> None:
        """Write mistakes.csv, and pass the rows that have a picture to the logger.

        `pictures` shows the worst few examples, and is keyed by the example's index.
        """
        write_mistakes_table(self.run.path, rows)
        worst_rows = [
            dict(zip(MISTAKES_COLUMNS, row.cells, strict=True), picture=pictures[row.example_index])
            for row in rows
            if row.example_index in pictures
        ]
        if worst_rows:
            self._call_logger(lambda logger: logger.log_mistakes(worst_rows))

    def finish(self) -> None:
        """Close the logger, and give it the contents of results.json."""
        self._call_logger(lambda logger: logger.finish(self.run.read_results()))

    def _call_logger(self, call: Callable[[Logger], None]) -> None:
        """Call a function with the logger, if there is one, and catch any error that it raises.

        A failing logger must never stop the training. Only its first failure gets a warning.
        """
        if self.logger is None:
            return
        try:
            call(self.logger)
        except Exception as error:
            if not self.has_logger_failed:
                log.warning("%s failed; the run folder has everything: %s", self.logger, error)
            self.has_logger_failed = True
