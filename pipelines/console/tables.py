"""Tables in the terminal."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pipelines.core.names import printable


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
