"""compare.html: the verdict on two models, their difference by class, and where they disagree."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.pictures.grid import Tile
from pipelines.tracking.pages import to_data_url, write_page

MAX_PICTURE_SIZE = (800, 400)  # width, height


class Disagreement(NamedTuple):
    """One example, with each model's picture of its prediction."""

    path: str
    first: Tile
    second: Tile


class Wins(NamedTuple):
    """The examples on which one model does better than the other."""

    winner: str  # "A" or "B"
    example_count: int
    shown: Sequence[Disagreement]  # the clearest ones


def write_comparison_page(
    folder: Path, record: Mapping[str, Any], sections: Sequence[Wins], is_right_or_wrong: bool
) -> None:
    """Write compare.html from compare.json's `record`, with a section for each model's wins.

    `is_right_or_wrong` says that a prediction is one or the other, as a class is.
    """

    def embed(tile: Tile) -> str:
        """Return a tile's picture as a data URL. The picture is shrunk in place."""
        tile.image.thumbnail(MAX_PICTURE_SIZE)
        return to_data_url(tile.image)

    ends = [abs(row[end]) for row in record["classes"].values() for end in ("low", "high")]
    write_page(
        folder / "compare.html",
        title=f"{record['b']['name']} (B) against {record['a']['name']} (A)",
        record=record,
        extent=max(ends, default=0) or 1,
        sections=sections,
        is_right_or_wrong=is_right_or_wrong,
        embed=embed,
    )
