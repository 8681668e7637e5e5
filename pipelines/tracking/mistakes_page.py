"""mistakes.csv, and mistakes.html, which is a single file with its pictures embedded."""

import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.io.spreadsheet import write_csv
from pipelines.pictures.grid import Tile
from pipelines.tracking.pages import to_data_url, write_page

MISTAKES_FILE = "mistakes.csv"
MISTAKES_COLUMNS = ("index", "path", "truth", "answer", "score")
MAX_PICTURES = 1000
MIN_CARD_WIDTH = 150
MAX_CARDS_BYTES = 8_000_000  # for all cards together, which keeps the page under 10 MB
MARKUP_BYTES_PER_CARD = 600
MAX_FILTER_CLASSES = 2000
MAX_PICTURE_SIZE = (600, 200)  # width, height
# The pictures of the worst examples keep more detail, for opening them large.
MAX_DETAILED_SIZE = (1200, 600)
DETAILED_COUNT = 60


class MistakeRow(NamedTuple):
    """One example's row in mistakes.csv, with the classes that the model confused on it."""

    example_index: int  # the example's index in its split
    path: str
    ground_truth: str
    prediction: str
    score: float
    confused: Sequence[tuple[str, str]]  # pairs of a true class and a predicted class
    kinds: Sequence[str] = ()  # such as "missed" and "false", for a detector

    @property
    def cells(self) -> tuple[object, ...]:
        """The values that go into the CSV file, in the order of MISTAKES_COLUMNS."""
        return self[: len(MISTAKES_COLUMNS)]


def write_mistakes_table(folder: Path, rows: Sequence[MistakeRow]) -> None:
    """Write the rows to mistakes.csv in the folder."""
    write_csv(folder / MISTAKES_FILE, [MISTAKES_COLUMNS, *(row.cells for row in rows)])


def write_mistakes_page(
    folder: Path,
    heading: Mapping[str, object],
    wrong_rows: Sequence[MistakeRow],
    confused_pairs: Sequence[tuple[tuple[str, str], int]],
    pictures: Iterable[tuple[MistakeRow, Tile]],
) -> None:
    """Write mistakes.html, which has a card for each picture and a filter by class.

    `heading` has the template's values for the top of the page. `wrong_rows` is sorted worst
    first. `confused_pairs` has each (true class, predicted class) with its count. Pictures are
    taken in the order given, until the page reaches its size limit.
    """
    class_counts: Counter[str] = Counter()
    for row in wrong_rows:
        class_counts.update({name for pair in row.confused for name in pair})
    classes = sorted(class_counts.most_common(MAX_FILTER_CLASSES))

    # The filter works with numbers, so that no user's text reaches the script.
    filter_ids: dict[object, int] = {
        class_or_pair: index for index, (class_or_pair, _) in enumerate([*classes, *confused_pairs])
    }
    ranks = {row.example_index: rank for rank, row in enumerate(wrong_rows, 1)}

    cards = {}
    total_bytes = 0
    for row, tile in pictures:
        is_detailed = ranks[row.example_index] <= DETAILED_COUNT
        tile.image.thumbnail(MAX_DETAILED_SIZE if is_detailed else MAX_PICTURE_SIZE)
        card, card_bytes = _make_card(row, tile, filter_ids)
        total_bytes += card_bytes
        if total_bytes > MAX_CARDS_BYTES:
            break
        cards[ranks[row.example_index]] = card

    write_page(
        folder / "mistakes.html",
        **heading,
        classes=classes,
        kinds=Counter(kind for row in wrong_rows for kind in row.kinds).most_common(),
        pairs=confused_pairs,
        filter_ids=filter_ids,
        num_wrong=len(wrong_rows),
        cards=sorted(cards.items()),
        card_width=_choose_card_width(cards),
    )


def _choose_card_width(cards: Mapping[int, Mapping[str, Any]]) -> int:
    """Return the least width of a card in pixels, at which the first picture is legible."""
    if not cards:
        return MIN_CARD_WIDTH
    width, height = cards[min(cards)]["size"]
    max_width, max_height = MAX_PICTURE_SIZE
    return int(max(MIN_CARD_WIDTH, min(width, max_width, width * max_height / height)))


def _make_card(
    row: MistakeRow, tile: Tile, filter_ids: Mapping[object, int]
) -> tuple[dict[str, object], int]:
    """Return the template's values for one example, and about how many bytes they add."""
    picture = tile.image
    data_url = to_data_url(picture)
    matching_ids = {
        filter_ids[class_or_pair]
        for pair in row.confused
        for class_or_pair in (pair, *pair)
        if class_or_pair in filter_ids
    }
    card = {
        "row": row,
        "index": row.example_index,
        "image": data_url,
        "size": picture.size,
        "filter_ids": sorted(matching_ids),
    }

    caption = html.escape(2 * row.path[-500:] + row.ground_truth[:200] + row.prediction[:200])
    content_bytes = len(data_url) + len(caption.encode(errors="replace")) + 5 * len(matching_ids)
    return card, content_bytes + MARKUP_BYTES_PER_CARD
