"""What the values in a set of masks stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.core import DataError, UserError, caught, parallel, warn
from pipelines.core.names import some
from pipelines.io import cache_folder, storage
from pipelines.io.mask_classes import VOID_NAMES
from pipelines.io.masks import WHITE, Mask

FEW_LEVELS = 32
THRESHOLD_MEND = "If it is black and white, set dataset.mask_threshold=128."


@dataclass(frozen=True)
class MaskIds:
    names: Sequence[str]
    ignore_index: int
    threshold: int | None  # from which a level is the class 1, in black and white masks
    is_asked_for: bool = False  # so any level may occur

    def of(self, mask: Mask, path: Path) -> np.ndarray:
        found = np.flatnonzero(np.bincount(mask.ids.ravel(), minlength=256))
        is_binary = self.threshold is not None
        known = [0, WHITE] if is_binary else [*range(len(self.names)), self.ignore_index]
        stray = [] if self.is_asked_for else np.setdiff1d(found, known).tolist()
        if mask.is_lossy and (stray or not is_binary):
            cause = f"a JPEG blurs a mask's ids, and this has {some(stray or found.tolist())}."
            mend = f"Save it as PNG. {THRESHOLD_MEND}"
            raise DataError(f"{cause} {mend}", kind="stray values", where=path)
        if stray:
            cause = f"it has the id {some(stray)}, and the classes are 0 to {len(self.names) - 1}."
            mend = f"Name it in classes.txt, as `ID NAME`, or set dataset.ignore_index={stray[-1]}."
            mend = THRESHOLD_MEND if is_binary else mend
            raise DataError(f"{cause} {mend}", kind="unknown id", where=path)
        return mask.ids if self.threshold is None else (mask.ids >= self.threshold).astype(np.uint8)


def mask_ids(pixels: np.ndarray, names: Sequence[str], ignore_index: int, root: Path) -> MaskIds:
    """From `pixels_by_level`, and the names that the data gives, if any."""
    levels = pixels.sum(axis=0)
    ids = [level for level in np.flatnonzero(levels).tolist() if level != ignore_index]
    real = _without_void(names)
    if not levels[1:WHITE].any() and (levels[WHITE] or not levels.any()) and len(real) <= 2:
        return MaskIds(_two_classes(names), ignore_index, WHITE)
    black_and_white, others = pixels
    if black_and_white[WHITE] and not others[WHITE] and not levels[2:WHITE].any():
        cause = f"Some masks in {root} have only 0 and 255, which is ignored, and no other has 255."
        mend = "If that is the class 1, set dataset.mask_threshold=1."
        if levels[WHITE] > levels[1]:
            raise UserError(f"{cause} {mend}")
        warn(f"{cause} {mend}", kind="ignored id", where=root)
    if len(names) > WHITE == ignore_index:
        raise UserError(f"The id 255 is {names[WHITE]}. Set dataset.ignore_index to an unused id.")
    highest = max(ids, default=0)
    are_shades = levels[[0, WHITE]].sum() > 0.8 * levels.sum() or highest >= 4 * len(ids)
    if not names and levels[WHITE] and highest >= FEW_LEVELS and are_shades:
        cause = f"The masks in {root} have the levels {some(np.flatnonzero(levels).tolist())}."
        raise UserError(f"{cause} Name them in classes.txt, as `ID NAME`. {THRESHOLD_MEND}")
    return MaskIds(names or list(map(str, range(highest + 1))), ignore_index, None)


def thresholded(pixels: np.ndarray, names: Sequence[str], ignored: int, threshold: int) -> MaskIds:
    if pixels[:, 1:].any() and not pixels[:, threshold:].any():
        raise UserError(f"No mask reaches dataset.mask_threshold={threshold}. Lower it.")
    return MaskIds(_two_classes(names), ignored, threshold, is_asked_for=True)


def _two_classes(names: Sequence[str]) -> list[str]:
    return ["background", *(_without_void(names) or ["foreground"])][-2:]


def _without_void(names: Sequence[str]) -> list[str]:
    return [name for name in names if name.lower() not in VOID_NAMES]


def pixels_by_level(
    paths: Sequence[Path], read: Callable[[Path], Mask], settings: object
) -> np.ndarray:
    """A row for the masks of only 0 and 255, and one for the others. JPEGs are not counted."""

    def counts(path: Path) -> np.ndarray:
        mask = read(path)
        found = np.bincount(mask.ids.ravel(), minlength=256) * (not mask.is_lossy)
        return np.outer([0, 1] if found[1:WHITE].any() else [1, 0], found)

    def scan(folder: Path) -> None:
        found = parallel.each(partial(caught, counts), paths, "Reading masks")
        sound = (each for each in found if not isinstance(each, DataError))
        np.save(folder / "levels.npy", sum(sound, np.zeros((2, 256), int)))

    key = storage.digest(["mask levels", settings, *map(storage.stamp, paths)])
    return np.load(cache_folder.cached("indexes", key, scan) / "levels.npy")
