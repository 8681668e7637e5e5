"""What the values in a set of masks stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError, UserError, caught, warn
from pipelines.formats.masks import Mask
from pipelines.system import cache_folder, parallel, storage

WHITE = 255
MOST_LEVELS_BESIDE_BLACK_AND_WHITE = 32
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
            cause = f"a JPEG blurs a mask's ids, and this has {_some(stray or found.tolist())}."
            raise DataError(
                f"{cause} Save it as PNG. {THRESHOLD_MEND}", kind="stray values", where=path
            )
        if stray:
            cause = f"it has the id {_some(stray)}, and the classes are 0 to {len(self.names) - 1}."
            mend = f"Add to classes.txt or, if that is void, set dataset.ignore_index={stray[0]}."
            raise DataError(
                f"{cause} {THRESHOLD_MEND if is_binary else mend}", kind="unknown id", where=path
            )
        return mask.ids if self.threshold is None else (mask.ids >= self.threshold).astype(np.uint8)


def mask_ids(pixels: np.ndarray, names: Sequence[str], ignore_index: int, root: Path) -> MaskIds:
    """From the count of pixels at each level, and the names that the data gives, if any."""
    ids = [level for level in np.flatnonzero(pixels).tolist() if level != ignore_index]
    is_black_and_white = not pixels[1:WHITE].any() and (pixels[WHITE] or not pixels.any())
    if is_black_and_white and len(names) <= 2:
        return MaskIds(two_classes(names), ignore_index, WHITE)
    if not names:
        is_mostly = pixels[WHITE] and pixels[[0, WHITE]].sum() > 0.8 * pixels.sum()
        if is_mostly and len(ids) > MOST_LEVELS_BESIDE_BLACK_AND_WHITE:
            raise UserError(f"The masks in {root} have {len(ids)} grey levels. {THRESHOLD_MEND}")
        if pixels[ignore_index] and max(ids) >= 4 * len(ids):
            cause = f"the masks have the levels {_some(ids)}, and {ignore_index} is ignored."
            warn(
                f"{cause} If that is a class too, change dataset.ignore_index.",
                kind="ignored id",
                where=root,
            )
    return MaskIds(names or list(map(str, range(max(ids, default=0) + 1))), ignore_index, None)


def two_classes(names: Sequence[str]) -> list[str]:
    return ["background", *(names or ["foreground"])][-2:]


def pixels_by_level(
    paths: Sequence[Path], read: Callable[[Path], Mask], settings: object
) -> np.ndarray:
    """Over all masks that load and are no JPEG, counted once and cached."""

    def counts(path: Path) -> np.ndarray:
        mask = read(path)
        return np.bincount(mask.ids.ravel(), minlength=256) * (not mask.is_lossy)

    def scan(folder: Path) -> None:
        found = parallel.each(partial(caught, counts), paths, "Reading masks")
        sound = (each for each in found if not isinstance(each, DataError))
        np.save(folder / "levels.npy", sum(sound, np.zeros(256, int)))

    key = storage.digest(["masks", settings, *map(storage.stamp, paths)])
    return np.load(cache_folder.cached("indexes", key, scan) / "levels.npy")


def _some(values: list[int]) -> str:
    return ", ".join(map(str, values[:5])) + (f" and {len(values) - 5} more" if values[5:] else "")
