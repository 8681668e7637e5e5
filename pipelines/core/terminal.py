"""Prints tables and progress for the commands."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, TypeVar

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from tqdm import tqdm

from pipelines.core.errors import log
from pipelines.core.names import to_printable

Item = TypeVar("Item")

SECONDS_BETWEEN_LINES = 10
BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {remaining} left{postfix}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table under a bold title. On a terminal, long cells wrap to fit its width."""
    columns = [Column(Text(name), overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(_format_cell, row))

    console = Console(width=None if sys.stdout.isatty() else 1000)
    console.print(Text(f"\n{title}", style="bold"))
    with console.capture() as captured:
        console.print(table)
    lines = [line.rstrip() for line in captured.get().splitlines()]
    print(*lines, "", sep="\n")


def _format_cell(value: object) -> Text:
    """Format a table's cell, with four significant digits for a float."""
    # In a plain string, rich would read the brackets of a path as markup.
    if isinstance(value, float):
        return Text(f"{value:.4g}")
    return Text(to_printable(str(value)))


class Progress:
    """A context manager that shows progress: a bar on a terminal, and a few log lines elsewhere."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        """Start a progress bar on a terminal. Elsewhere, progress is printed as lines.

        A `total` of 0 means that it is unknown.
        """
        self.title = title
        self.total = total
        self.done = done
        self._last_line_time = time.monotonic()
        # The time and the count at the first `advance`. Speed is measured from there, so that it
        # does not include the warm-up.
        self._first_update: tuple[float, int] | None = None
        self._bar = None
        if sys.stderr.isatty():
            bar_format = BAR_FORMAT if total else None
            self._bar = tqdm(
                desc=title, total=total, initial=done, bar_format=bar_format, leave=False, delay=0.3
            )

    def advance(self, count: int = 1, detail: str = "") -> None:
        """Record that `count` more items are done, and show `detail` beside the progress."""
        self.done += count
        now = time.monotonic()
        if self._first_update is None:
            self._first_update = now, self.done

        if self._bar is not None:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(count)
        elif now - self._last_line_time >= SECONDS_BETWEEN_LINES:
            self._last_line_time = now
            start_time, start_count = self._first_update
            self._log_line(now - start_time, self.done - start_count, detail)

    def _log_line(self, timed_seconds: float, timed_count: int, detail: str) -> None:
        """Log the progress, with the time left at a rate of `timed_count` per `timed_seconds`."""
        parts = [f"{self.title} {self.done}/{self.total or '?'}"]
        if timed_count > 0 and self.done <= self.total:
            seconds_left = timed_seconds * (self.total - self.done) / timed_count
            parts.append(f"{tqdm.format_interval(seconds_left)} left")
        if detail:
            parts.append(detail)
        log.info("%s", ", ".join(parts))

    def __enter__(self) -> Self:
        """Return this progress display, for use in a `with` block."""
        return self

    def __exit__(self, *_: object) -> None:
        """Close the progress bar, if there is one."""
        if self._bar is not None:
            self._bar.close()


def track_progress(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    """Yield the items, and show the progress through them."""
    with Progress(title, total) as progress:
        for item in items:
            yield item
            progress.advance()
