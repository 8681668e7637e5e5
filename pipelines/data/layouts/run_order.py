"""Checking whether run-length encoded masks count pixels down the columns or along the rows."""

from contextlib import suppress
from itertools import islice

import numpy as np

from pipelines.core.errors import DataError, UserError
from pipelines.core.scenes import VERY_LARGE_PIXEL_COUNT
from pipelines.data.examples import Examples
from pipelines.io import run_lengths
from pipelines.io.decoding import Decoder
from pipelines.io.stored import StoredImage

NUM_PROBE_MASKS = 16  # examined to tell whether runs go down the columns or along the rows


def check_run_order(table: Examples, decoder: Decoder) -> None:
    """Raise an error if the runs seem to go along the images' rows, and not down their columns."""
    assert table.annotations is not None
    masks = table.annotations.values
    non_empty_rows = (row for row in range(len(table)) if len(masks[row]))

    # In the right order, most runs continue in the next column or row, and so form whole shapes.
    continued_by_columns = 0
    continued_by_rows = 0
    # In a square image both orders give whole shapes, and only the image's edges can tell.
    edges_follow_rows = []
    for row in islice(non_empty_rows, NUM_PROBE_MASKS):
        with suppress(DataError):
            image = decoder.open(table.get_path(row))
            height, width = decoder.read_size(image)
            continued_by_columns += run_lengths.count_continued_runs(masks[row], height)
            continued_by_rows += run_lengths.count_continued_runs(masks[row], width)
            if 1 < height == width and height * width <= VERY_LARGE_PIXEL_COUNT:
                pixels = (
                    image.pixels[:, :] if isinstance(image, StoredImage) else decoder.decode(image)
                )
                edges_follow_rows.append(_fits_edges_better_by_rows(pixels, masks[row], height))

    shapes_suggest_rows = continued_by_rows > 1.05 * continued_by_columns + 5
    edges_suggest_rows = sum(edges_follow_rows) > max(2, 0.6 * len(edges_follow_rows))
    if shapes_suggest_rows or edges_suggest_rows:
        raise UserError(
            f"The run lengths in {table.root} seem to go along the rows, and not down the columns. "
            "Set dataset.run_order=rows, or else columns."
        )


def _fits_edges_better_by_rows(pixels: np.ndarray, runs: np.ndarray, side: int) -> bool:
    """Return whether a square image's edges match its mask clearly better if runs go along rows."""
    mask = np.asarray(run_lengths.paint_runs(runs, side, side, by_rows=False))
    contrast_by_columns = _compute_edge_contrast(pixels, mask)
    contrast_by_rows = _compute_edge_contrast(pixels, mask.swapaxes(0, 1))
    return contrast_by_rows > 1.5 * contrast_by_columns


def _compute_edge_contrast(pixels: np.ndarray, mask: np.ndarray) -> float:
    """Return an image's mean gradient along a mask's outlines. Both are [height, width, bands]."""
    is_outline = _compute_gradient(mask) > 0
    outline_gradients = np.nan_to_num(_compute_gradient(pixels)[is_outline])
    return float(outline_gradients.sum() / max(outline_gradients.size, 1))


def _compute_gradient(image: np.ndarray) -> np.ndarray:
    """Return the [height, width] L1 norm of the gradient of an image's mean over its bands."""
    gradient: np.ndarray = np.abs(np.gradient(image.mean(axis=2, dtype=float))).sum(axis=0)
    return gradient
