"""From the levels in a set of masks to classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipelines.core import DataError, UserError
from pipelines.core.names import numbered_apart, some
from pipelines.data.annotations.mask_levels import Levels
from pipelines.io.decoding import USUAL_NODATA
from pipelines.io.masks import COLOURED, WHITE, Mask

FEW_LEVELS = 32
DEEP_WHITE = 65535
VOID_NAMES = ("void", "ignore", "ignored", "__ignore__")
USUALLY_IGNORED = (-1, WHITE, DEEP_WHITE)
THRESHOLD_MEND = "If it is black and white, set dataset.mask_threshold=128."
NAME_THEM = "Name them in classes.txt, as `ID NAME`."


@dataclass(frozen=True)
class MaskIds:
    names: Sequence[str]
    fill: int  # what an ignored pixel is in a batch
    slots: Mapping[int, int]  # of each level
    threshold: int | None = None  # from which any level is the class 1

    def of(self, mask: Mask, path: Path) -> np.ndarray:
        levels = np.asarray(mask.levels)
        if self.threshold:
            return self.slots_of(levels)
        found = list(mask.counts())
        stray = [level for level in found if level not in self.slots]
        if mask.is_lossy and (stray or not self.is_black_and_white):
            cause = f"a JPEG blurs a mask's ids, and this has {some(stray or found)}."
            mend = f"Save it as PNG. {THRESHOLD_MEND}"
            raise DataError(f"{cause} {mend}", kind="stray values", where=path)
        if stray:
            cause = f"it has the id {some(stray)}, which is none of the {len(self.names)} classes'."
            mend = f"Name it in classes.txt, as `ID NAME`, or set dataset.ignore_index={stray[-1]}."
            raise DataError(f"{cause} {mend}", kind="unknown id", where=path)
        if (slots := [self.slots[level] for level in found]) == found:
            return levels
        return np.array(slots, np.uint8)[np.searchsorted(found, levels)]

    def slots_of(self, levels: np.ndarray) -> np.ndarray:
        """One that is no class's gets the fill."""
        if self.threshold:
            classes = np.where(levels >= self.threshold, self.slots[1], self.slots[0])
            return np.where(levels == -1, self.fill, classes)
        return np.array([self.slots.get(level, self.fill) for level in levels.tolist()], int)

    @property
    def is_black_and_white(self) -> bool:
        return list(self.slots) == [0, WHITE, DEEP_WHITE]

    def as_in(self, trained: Sequence[str]) -> "MaskIds":
        """In a run's order. A class that has no name on either side goes by its number."""
        is_renumbered = any(n.isdigit() and n != str(at) for at, n in enumerate(trained))

        def slot(at: int) -> int:
            if at == self.fill or (name := self.names[at]) in trained:
                return at if at == self.fill else trained.index(name)
            at = int(name) if name.isdigit() else at
            theirs = trained[at] if at < len(trained) and not is_renumbered else None
            if theirs and {name, theirs} & {str(at), "background", "foreground"}:
                return at
            raise UserError(f"These masks have the class {name}, and the run has {some(trained)}.")

        return replace(self, names=trained, slots={k: slot(v) for k, v in self.slots.items()})


def fill_for(ignore_index: int | None) -> int:
    return ignore_index if ignore_index is not None and 0 <= ignore_index < WHITE else WHITE


def mask_ids(seen: Levels, named: Mapping[int, str], asked: int | None, root: Path) -> MaskIds:
    """`asked` is dataset.ignore_index, and `named` what the data says of its levels."""
    pixels, fill = seen.pixels, fill_for(asked)
    real = {level: name for level, name in named.items() if not _is_void(level, name)}
    if pixels.keys() <= {0, WHITE, DEEP_WHITE} and pixels.keys() != {0} and len(real) <= 2:
        return MaskIds(_two_classes(real), fill, {0: 0, WHITE: 1, DEEP_WHITE: 1})
    # 255 is a class where the data names it, or has higher ids.
    is_deep = any(WHITE < level != DEEP_WHITE for level in (*pixels, *real))
    usual = set(USUALLY_IGNORED) - real.keys() - {WHITE if is_deep else None}
    ignored = (named.keys() - real.keys()) | (usual if asked is None else {asked})
    is_settled = asked is not None or WHITE in named
    if (
        seen.white_alone == pixels[WHITE] > 0
        and max(pixels.keys() - {WHITE}) == 1
        and not is_settled
    ):
        raise UserError(
            f"Some masks in {root} have only 0 and 255, and no other has 255. If that is the class "
            "1, set dataset.mask_threshold=1. If it is to be ignored, set dataset.ignore_index=255."
        )
    levels = sorted(real or pixels.keys() - ignored) or [0]
    is_sparse = levels[0] < 0 or levels[-1] >= min(WHITE, max(FEW_LEVELS, 4 * len(levels)))
    if not real and levels[-1] >= FEW_LEVELS:
        _refuse_shades(seen, is_sparse and WHITE in ignored and not is_settled, is_sparse, root)
    # Far apart, they are numbered anew. The fill's slot can be no class's.
    levels = [k for k in levels if k not in ignored] if is_sparse else list(range(levels[-1] + 1))
    if is_sparse and fill < len(levels):
        levels.insert(fill, fill)
    if len(levels) > WHITE + (fill < WHITE):
        raise UserError(
            f"The masks in {root} have {len(levels):,} classes, and 255 is the most. If they are "
            "instance masks, dataset.mask_threshold=1 learns all objects as one class."
        )
    names = numbered_apart([named.get(level) or _name_of(level) for level in levels])
    slots = {level: at for at, level in enumerate(levels)} | dict.fromkeys(sorted(ignored), fill)
    return MaskIds(names, fill, slots)


def refuse_nodata_levels(seen: Levels, ignore_index: int | None, root: Path) -> None:
    """Stop at a usual no-data value that would become a class."""
    for nodata in USUAL_NODATA:
        if nodata in seen.pixels and nodata != ignore_index:
            raise UserError(
                f"The masks in {root} have the level {nodata}. If it means no data, set "
                f"dataset.ignore_index={nodata}. If it is a class, name all the levels in "
                "classes.txt, as `ID NAME`."
            )


def thresholded(seen: Levels, named: Mapping[int, str], fill: int, threshold: int) -> MaskIds:
    if 0 < max(seen.pixels, default=0) < threshold:
        raise UserError(f"No mask reaches dataset.mask_threshold={threshold}. Lower it.")
    real = {level: name for level, name in named.items() if not _is_void(level, name)}
    return MaskIds(_two_classes(real), fill, {0: 0, 1: 1}, threshold)


def _refuse_shades(seen: Levels, doubts_white: bool, is_sparse: bool, root: Path) -> None:
    levels, commonest = sorted(seen.pixels), dict(seen.pixels.most_common(2))
    cause = f"The masks in {root} have the levels {some(levels)}."
    if doubts_white and WHITE in levels:
        mend = "Or set dataset.ignore_index=255 if that is no class, and -1 if it is one."
        raise UserError(f"{cause} {NAME_THEM} {mend} {THRESHOLD_MEND}")
    has_soft_edges = sum(commonest.values()) > 0.8 * seen.pixels.total() and not is_sparse
    if has_soft_edges and commonest.keys() == {0, levels[-1]}:
        mend = THRESHOLD_MEND.replace("128", str(min(levels[-1], WHITE) // 2 + 1))
        raise UserError(f"{cause} {NAME_THEM} {mend}")


def _is_void(level: int, name: str) -> bool:
    is_unlabelled = level in USUALLY_IGNORED and name.lower() in ("unlabeled", "unlabelled")
    return is_unlabelled or name.lower() in VOID_NAMES


def _name_of(level: int) -> str:
    return f"#{level - COLOURED:06x}" if level >= COLOURED else str(level)


def _two_classes(real: Mapping[int, str]) -> list[str]:
    return ["background", *(list(real.values()) or ["foreground"])][-2:]
