"""mistakes.csv, and mistakes.html: one file, with its pictures inside it."""

import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pipelines.io.spreadsheet import write_csv
from pipelines.pictures.grid import Tile
from pipelines.tracking.pages import data_url, write_page

TABLE = "mistakes.csv"
COLUMNS = ("index", "path", "truth", "answer", "score")
MOST_PICTURES = 1000
MOST_BYTES = 8_000_000  # of the cards, which keeps the page under 10 MB
MARKUP_BYTES = 400  # about each card
MOST_CLASSES = 2000
LARGEST = (600, 200)


class Row(NamedTuple):
    number: int
    path: str
    truth: str
    answer: str
    score: float
    confused: Sequence[tuple[str, str]]

    @property
    def cells(self) -> tuple[object, ...]:
        return self[: len(COLUMNS)]


def write_table(folder: Path, rows: Sequence[Row]) -> None:
    write_csv(folder / TABLE, [COLUMNS, *(row.cells for row in rows)])


def write_mistakes_page(
    folder: Path,
    about: Mapping[str, object],
    wrong: Sequence[Row],
    pairs: Sequence[tuple[tuple[str, str], int]],
    pictures: Iterable[tuple[Row, Tile]],
) -> None:
    """`wrong` is worst first. The pictures are taken in their own order while there is room."""
    counts = Counter(name for row in wrong for name in {n for pair in row.confused for n in pair})
    classes = sorted(counts.most_common(MOST_CLASSES))
    # The filter goes by numbers, so that no user's text reaches the script.
    keys: dict[object, int] = {key: at for at, (key, _) in enumerate([*classes, *pairs])}
    ranks = {row.number: rank for rank, row in enumerate(wrong, 1)}
    cards, size = {}, 0
    for row, tile in pictures:
        (picture := tile.image).thumbnail(LARGEST)
        own = {keys[key] for pair in row.confused for key in (pair, *pair) if key in keys}
        card = {"row": row, "image": data_url(picture), "size": picture.size, "keys": sorted(own)}
        caption = html.escape(row.path[-200:] + row.truth[:200] + row.answer[:200])
        size += len(str(card["image"])) + len(caption.encode(errors="replace"))
        size += 5 * len(own) + MARKUP_BYTES
        if size > MOST_BYTES:
            break
        cards[ranks[row.number]] = card
    filters = {"classes": classes, "pairs": pairs, "keys": keys}
    shown = sorted(cards.items())
    write_page(folder / "mistakes.html", **about, **filters, wrong=len(wrong), cards=shown)
