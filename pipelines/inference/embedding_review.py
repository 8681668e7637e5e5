"""What `pipelines embed` finds among the embeddings, written as two tables and a page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipelines.core import parallel
from pipelines.inference import neighbours
from pipelines.inference.embedding import EmbeddedImages
from pipelines.inference.neighbours import LabelConflict, Pair
from pipelines.inference.picking.picker import Pick
from pipelines.io.spreadsheet import write_csv
from pipelines.tracking.embeddings_page import (
    MAX_LISTED_PAIRS,
    MAX_LISTED_PICKS,
    ImageMap,
    ShownImage,
    ShownPair,
    write_embeddings_page,
)


def write_review(folder: Path, title: str, pool: EmbeddedImages, picks: Sequence[Pick]) -> None:
    """Write closest_pairs.csv, label_conflicts.csv and embeddings.html, which shows any picks."""
    embeddings, labels, mapped_rows = pool.embeddings, pool.labels, pool.mapped_rows
    names = [name for name, _ in pool.inputs]
    nearest = neighbours.find_neighbours(embeddings, np.arange(len(names)))
    pairs = neighbours.list_closest_pairs(nearest)
    conflicts = neighbours.list_label_conflicts(embeddings, nearest, labels)
    _write_pairs(folder, pairs, names, labels)
    _write_conflicts(folder, conflicts, names, labels)

    listed_pairs = [
        (pair.first, pair.second, f"similarity {pair.similarity:.3f}")
        for pair in pairs[:MAX_LISTED_PAIRS]
    ]
    listed_conflicts = [
        (item.row, item.nearest, _describe_conflict(item)) for item in conflicts[:MAX_LISTED_PAIRS]
    ]
    listed_rows = [row for *rows, _ in listed_pairs + listed_conflicts for row in rows]
    listed_picks = picks[:MAX_LISTED_PICKS]
    rows = sorted({*mapped_rows, *listed_rows, *(pick.row for pick in listed_picks)})
    thumbnails = parallel.map_with_progress(pool.get_thumbnail, rows, "Drawing")
    images = {
        row: ShownImage(names[row], labels[row], thumbnail)
        for row, thumbnail in zip(rows, thumbnails, strict=True)
    }

    mapped = neighbours.to_unit_length(embeddings[list(mapped_rows)])
    image_map = ImageMap(
        [images[row] for row in mapped_rows],
        mapped,
        *neighbours.find_neighbours(mapped, np.arange(len(mapped))),
    )
    shown_pairs, shown_conflicts = (
        [ShownPair(images[first], images[second], caption) for first, second, caption in listed]
        for listed in (listed_pairs, listed_conflicts)
    )
    shown_picks = [(images[row], reason) for row, reason in listed_picks]
    write_embeddings_page(
        folder, title, labels, image_map, shown_pairs, shown_conflicts, len(conflicts), shown_picks
    )


def _write_pairs(
    folder: Path, pairs: Sequence[Pair], names: Sequence[str], labels: Sequence[str]
) -> None:
    """Write closest_pairs.csv."""
    rows: list[Sequence[object]] = [("path_a", "path_b", "similarity", "label_a", "label_b")]
    for a, b, similarity in pairs:
        rows.append((names[a], names[b], round(similarity, 5), labels[a], labels[b]))
    write_csv(folder / "closest_pairs.csv", rows)


def _write_conflicts(
    folder: Path, conflicts: Sequence[LabelConflict], names: Sequence[str], labels: Sequence[str]
) -> None:
    """Write label_conflicts.csv."""
    rows: list[Sequence[object]] = [
        ("path", "label", "neighbours_label", "votes", "neighbours", "nearest_path", "similarity")
    ]
    for row, other_label, votes, count, nearest, similarity in conflicts:
        evidence = votes, count, names[nearest], round(similarity, 5)
        rows.append((names[row], labels[row], other_label, *evidence))
    write_csv(folder / "label_conflicts.csv", rows)


def _describe_conflict(conflict: LabelConflict) -> str:
    """Return a caption such as "7 of 8 neighbours are cat"."""
    return f"{conflict.votes} of {conflict.neighbour_count} neighbours are {conflict.other_label}"
