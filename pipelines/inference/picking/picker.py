"""Picking the images to label from an embedded pool, and writing picked.csv and their copies."""

import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from pipelines.core import UserError, log
from pipelines.inference.embedding import EmbeddedImages
from pipelines.inference.picking.clusters import choose_representatives
from pipelines.inference.picking.copies import CopyFinder
from pipelines.inference.picking.trained_run import TrainedRun
from pipelines.io import archives
from pipelines.io.decoding import Decoder
from pipelines.io.images import to_pillow
from pipelines.io.spreadsheet import write_csv
from pipelines.io.tiff import TiffImage
from pipelines.output_types.base import NamedInputs
from pipelines.standalone.common import find_free_path

COPIES_FOLDER = "picked"
RANK_POWER = 2  # An image's weight in the clustering is its rank in uncertainty, to this power.


class Pick(NamedTuple):
    """An image to label, and why it was chosen."""

    row: int
    reason: str


def pick_images(pool: EmbeddedImages, count: int, run: TrainedRun | None) -> list[Pick]:
    """Return up to `count` varied images. With a run, they are new to it and lean to its doubts."""
    finder = CopyFinder(pool.grey_thumbnails)
    rows = np.arange(len(pool.inputs))
    if run:
        rows = _leave_out_seen(pool, finder, run)

    # Ranks suit every task, whatever the scale of its uncertainty.
    ranks = np.ones(len(pool.inputs))
    has_uncertainty = bool(np.isfinite(pool.uncertainties[rows]).all())
    if has_uncertainty:
        ranks[rows] = rankdata(pool.uncertainties[rows]) / len(rows)

    def mark_copies(row: int, others: np.ndarray) -> np.ndarray:
        """Return which of the other rows are near copies of one."""
        is_copy = finder.mark_copies(pool.grey_thumbnails[row, None], others)
        # A flat image correlates with nothing, but its copies have the same features.
        equal = np.flatnonzero(
            (pool.grey_thumbnails[others] == pool.grey_thumbnails[row]).all((1, 2))
        )
        is_copy[equal] |= (pool.embeddings[others[equal]] == pool.embeddings[row]).all(axis=1)
        return is_copy

    picks = []
    for row, size in choose_representatives(
        pool.embeddings, rows, ranks[rows] ** RANK_POWER, count, mark_copies
    ):
        reason = f"typical of {size:,} similar images" if size > 1 else "unlike the other images"
        if has_uncertainty:
            less_unsure = np.mean(ranks[rows] < ranks[row])
            reason = f"the model is less sure of it than of {less_unsure:.0%} of the pool; {reason}"
        picks.append(Pick(row, reason))
    if len(picks) < count:
        log.warning("Only %d image(s) are left to pick, without near copies.", len(picks))
    return picks


def _leave_out_seen(pool: EmbeddedImages, finder: CopyFinder, run: TrainedRun) -> np.ndarray:
    """Return the rows that are neither the run's images nor near copies. Raise if none is left."""
    rows = np.flatnonzero(~run.mark_seen_files(pool.inputs))
    is_copy = finder.mark_copies(run.read_seen_thumbnails(), rows)
    if is_copy.all():
        raise UserError(
            f"The run has seen all {len(pool.inputs):,} images, or near copies of them."
        )
    log.info(
        "Left out of the picks: %s image(s) that the run has seen, and %s near copies.",
        f"{len(pool.inputs) - len(rows):,}",
        f"{is_copy.sum():,}",
    )
    return rows[~is_copy]


def write_picks(
    folder: Path, picks: Sequence[Pick], inputs: NamedInputs, copy_with: Decoder | None
) -> None:
    """Write picked.csv. With a decoder, also copy the images to one folder, and name the copies."""
    rows = [["path", "reason", "copy"] if copy_with else ["path", "reason"]]
    for row, reason in picks:
        name, source = inputs[row]
        rows.append([name, reason])
        if copy_with:
            copy = _copy_image(name, source, folder / COPIES_FOLDER, copy_with)
            rows[-1].append(copy.relative_to(folder).as_posix())
    write_csv(folder / "picked.csv", rows)


def _copy_image(name: str, source: Any, folder: Path, decoder: Decoder) -> Path:
    """Copy an image's file into a folder, or write its pixels there if it has no file of its own.

    The folder is flat, because a tool that takes uploads keeps only the files' names.
    """
    folder.mkdir(exist_ok=True)
    image = source() if callable(source) else source
    if isinstance(image, str | Path):
        path = find_free_path(folder / Path(image).name)
        with archives.open_file(str(image)) as original, path.open("wb") as copy:
            shutil.copyfileobj(original, copy)
        return path

    pixels = decoder.decode(image)
    picture = TiffImage(pixels, None) if decoder.raster else to_pillow(pixels)
    suffix = ".tif" if decoder.raster else ".png"
    path = find_free_path(folder / f"{PurePosixPath(name).name}{suffix}")
    picture.save(path)
    return path
