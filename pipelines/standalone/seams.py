"""Finding objects in a large image tile by tile, and joining the pieces of those on a seam."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipelines.standalone.grouping import FoundObject, list_components, unite_windows
from pipelines.standalone.tiles import Window, iterate_tiles, shift_window

MAX_SEAM_MARGIN = 128
MIN_SHARED_FRACTION = 0.5  # of two pieces of one object, in the part that both their tiles show


class Piece(NamedTuple):
    """What one tile shows of an object."""

    item: FoundObject
    tile: Window
    is_cut: bool  # whether it reaches an edge of its tile that is not the image's


def find_in_tiles(
    find: Callable[[np.ndarray], list[FoundObject]], image: Any, size: int
) -> list[FoundObject]:
    """Run `find` on overlapping squares of an image, and return each object once and whole."""
    margin = min(size // 4, MAX_SEAM_MARGIN)
    pieces: list[Piece] = []
    links: list[tuple[int, int]] = []
    earlier_tiles: list[tuple[Window, range]] = []
    for tile in iterate_tiles(image.shape, margin, size - 2 * margin):
        # A tile at the edge moves inwards, so that a model which resizes sees all at one scale.
        outer = rows, columns = _move_inside(tile.outer, size, image.shape)
        rivals = [
            index
            for window, indices in earlier_tiles
            if _intersect_windows(window, outer)
            for index in indices
            if _intersect_windows(pieces[index].item.window, outer)
        ]
        first_index = len(pieces)
        for item in find(image[outer]):
            item = item._replace(window=shift_window(item.window, rows.start, columns.start))
            if not _take_part(item, tile.core).any():  # It is a neighbour's to find.
                continue
            piece = Piece(item, outer, _is_cut(item.window, outer, image.shape))
            links += [(index, len(pieces)) for index in rivals if _are_one(piece, pieces[index])]
            pieces.append(piece)
        earlier_tiles.append((outer, range(first_index, len(pieces))))

    groups = list_components(range(len(pieces)), links)
    return [_join_pieces([pieces[index] for index in group]) for group in groups]


def _move_inside(window: Window, size: int, shape: Sequence[int]) -> Window:
    """Return the square of this size that is nearest to a window, and inside the image."""
    top = max(min(window[0].start, shape[0] - size), 0)
    left = max(min(window[1].start, shape[1] - size), 0)
    return slice(top, min(top + size, shape[0])), slice(left, min(left + size, shape[1]))


def _is_cut(window: Window, tile: Window, shape: Sequence[int]) -> bool:
    """Return whether a window comes within a pixel of one of its tile's inner edges."""
    return any(
        (edges.start > 0 and span.start <= edges.start + 1)
        or (edges.stop < length and span.stop >= edges.stop - 1)
        for span, edges, length in zip(window, tile, shape, strict=False)
    )


def _are_one(first: Piece, second: Piece) -> bool:
    """Return whether two tiles' pieces mostly coincide, in the part of the image that both show."""
    common = _intersect_windows(first.item.window, second.item.window)
    if not common:
        return False
    shared = np.count_nonzero(_take_part(first.item, common) & _take_part(second.item, common))
    areas = [_take_part(a.item, b.tile).sum() for a, b in ((first, second), (second, first))]
    # A cut piece may be only one arm of its object, so it need only lie inside the other piece.
    cut_areas = [area for area, piece in zip(areas, (first, second), strict=True) if piece.is_cut]
    return bool(shared > MIN_SHARED_FRACTION * min(cut_areas, default=sum(areas) - shared))


def _join_pieces(pieces: list[Piece]) -> FoundObject:
    """Return the best of an object's whole pieces or, if no tile shows it whole, their union."""
    if whole_items := [piece.item for piece in pieces if not piece.is_cut]:
        return max(whole_items, key=lambda item: item.score)

    items = [piece.item for piece in pieces]
    rows, columns = unite_windows([item.window for item in items])
    mask = np.zeros((rows.stop - rows.start, columns.stop - columns.start), bool)
    for item in items:
        mask[shift_window(item.window, -rows.start, -columns.start)] |= item.mask
    areas = [item.mask.sum() for item in items]
    score = float(np.average([item.score for item in items], weights=areas))
    return FoundObject((rows, columns), mask, score, items[np.argmax(areas)].label)


def _intersect_windows(first: Window, second: Window) -> Window | None:
    """Return the pixels that two windows share, or None if they share none."""
    rows = slice(max(first[0].start, second[0].start), min(first[0].stop, second[0].stop))
    columns = slice(max(first[1].start, second[1].start), min(first[1].stop, second[1].stop))
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def _take_part(item: FoundObject, window: Window) -> np.ndarray:
    """Return the part of an object's mask that lies in a window of the image."""
    common = _intersect_windows(item.window, window)
    if not common:
        return item.mask[:0]
    return item.mask[shift_window(common, -item.window[0].start, -item.window[1].start)]
