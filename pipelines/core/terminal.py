"""Tables and progress: a bar on a terminal, and plain lines elsewhere."""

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
from pipelines.core.names import printable

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 10
BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {remaining} left{postfix}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    columns = [Column(Text(name), overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        # Text, or brackets in a path would be read as markup.
        table.add_row(
            *(Text(f"{c:.4g}" if isinstance(c, float) else printable(str(c))) for c in row)
        )
    console = Console(width=None if sys.stdout.isatty() else 1000)
    console.print(Text(f"\n{title}", style="bold"))
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), "", sep="\n")


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.title = title
        self.total = total
        self.done = done
        self.last_line = time.monotonic()
        self.first: tuple[float, int] | None = None  # the pace counts from here, after the warm-up
        self.bar = None
        if sys.stderr.isatty():
            self.bar = tqdm(
                desc=title, total=total, initial=done, bar_format=BAR, leave=False, delay=0.3
            )

    def advance(self, count: int = 1, detail: str = "") -> None:
        self.done += count
        now = time.monotonic()
        started, first = self.first = self.first or (now, self.done)
        if self.bar is not None:
            self.bar.set_postfix_str(detail, refresh=False)
            self.bar.update(count)
        elif now - self.last_line >= SECONDS_BETWEEN_LINES:
            self.last_line = now
            parts = [f"{self.title} {self.done}/{self.total}"]
            if self.done > first:
                left = (now - started) * (self.total - self.done) / (self.done - first)
                parts.append(f"{tqdm.format_interval(left)} left")
            log.info("%s", ", ".join(filter(None, [*parts, detail])))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()


def tracked(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    with Progress(title, total) as progress:
        for item in items:
            yield item
            progress.advance()
