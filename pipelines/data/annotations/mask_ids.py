"""Choosing the classes of a set of masks, and mapping levels (stored pixel values) to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipelines.core import DataError, UserError
from pipelines.core.names import disambiguate_names, format_list
from pipelines.data.annotations.mask_levels import MaskLevels
from pipelines.io.decoding import COMMON_NODATA_VALUES
from pipelines.io.masks import COLOUR_LEVEL_OFFSET, WHITE, StoredMask

MIN_HIGH_LEVEL = 32  # Lower levels are always class indices. Higher ones may be shades of grey.
WHITE_16_BIT = 65535
IGNORED_CLASS_NAMES = ("void", "ignore", "ignored", "__ignore__")
DEFAULT_IGNORED_LEVELS = (-1, WHITE, WHITE_16_BIT)
NAME_LEVELS_REMEDY = "Name them in classes.txt, as `ID NAME`."


@dataclass(frozen=True)
class MaskIds:
    """The classes of a set of masks, and the map from levels to their indices.

    Saved runs store a hash of this class's repr, so its name and its fields' names must not change.
    """

    names: Sequence[str]  # the class names
    fill: int  # the value that an ignored pixel has in a batch
    slots: Mapping[int, int]  # the class index of each level, or `fill` for an ignored level
    threshold: int | None = None  # If it is set, every level from this one up is class 1.

    def to_class_indices(self, mask: StoredMask, path: Path) -> np.ndarray:
        """Convert a mask to [height, width, 1] class indices.

        Raises a `DataError` at `path` for an unknown level, or for a JPEG whose levels are blurred.
        """
        pixels = np.asarray(mask.levels)
        if self.threshold:
            return self.map_levels(pixels)

        levels = list(mask.count_levels())
        unknown_levels = [level for level in levels if level not in self.slots]
        if mask.is_lossy and (unknown_levels or not self.is_black_and_white):
            shown_levels = format_list(unknown_levels or levels)
            cause = f"a JPEG blurs a mask's ids, and this one has {shown_levels}."
            remedy = f"Save it as PNG. {_suggest_threshold(128)}"
            raise DataError(f"{cause} {remedy}", kind="stray values", where=path)
        if unknown_levels:
            cause = (
                f"it has the id {format_list(unknown_levels)}, which is not one of the "
                f"{len(self.names)} classes. Name it in classes.txt, as `ID NAME`, or set "
                f"dataset.ignore_index={unknown_levels[-1]}."
            )
            raise DataError(cause, kind="unknown id", where=path)

        class_indices = [self.slots[level] for level in levels]
        if class_indices == levels:
            return pixels
        return np.array(class_indices, np.uint8)[np.searchsorted(levels, pixels)]

    def map_levels(self, levels: np.ndarray) -> np.ndarray:
        """Return the class index of each level, or `fill` for a level that is not a class.

        `levels` must be a vector, unless there is a threshold.
        """
        if self.threshold:
            classes = np.where(levels >= self.threshold, self.slots[1], self.slots[0])
            return np.where(levels == -1, self.fill, classes)
        return np.array([self.slots.get(level, self.fill) for level in levels.tolist()], int)

    @property
    def is_black_and_white(self) -> bool:
        """Whether black is one class and white is the other."""
        return list(self.slots) == [0, WHITE, WHITE_16_BIT]

    def renumber(self, trained_names: Sequence[str]) -> "MaskIds":
        """Return the map to a run's class indices. Raise a `UserError` if the run lacks a class."""
        class_by_level = {}
        for level, index in self.slots.items():
            trained_index = self.find_trained_index(index, trained_names)
            if trained_index is None:
                raise UserError(
                    f"These masks have the class {self.names[index]}, and the run has "
                    f"{format_list(trained_names)}."
                )
            class_by_level[level] = trained_index
        return replace(self, names=trained_names, slots=class_by_level)

    def find_trained_index(self, class_index: int, trained_names: Sequence[str]) -> int | None:
        """Return a run's index for one of these masks' classes, or None if the run lacks it.

        Classes are matched by name, or by index if the masks or the run have only a default name.
        """
        if class_index == self.fill:
            return class_index
        name = self.names[class_index]
        if name in trained_names:
            return trained_names.index(name)

        # A run that renumbered sparse levels has names such as "128" at other indices.
        run_was_renumbered = any(
            name.isdigit() and name != str(index) for index, name in enumerate(trained_names)
        )
        index = int(name) if name.isdigit() else class_index
        if index < len(trained_names) and not run_was_renumbered:
            trained_name = trained_names[index]
            default_names = {str(index), "background", "foreground"}
            if trained_name and (name in default_names or trained_name in default_names):
                return index
        return None


def choose_fill_value(ignore_index: int | None) -> int:
    """Return the value of ignored pixels in a batch: `ignore_index` if it is 0 to 254, or 255."""
    if ignore_index is not None and 0 <= ignore_index < WHITE:
        return ignore_index
    return WHITE


def build_mask_ids(
    mask_levels: MaskLevels, names_by_level: Mapping[int, str], ignore_index: int | None, root: Path
) -> MaskIds:
    """Choose the classes from the levels that the masks have, and the names that the data gives.

    Raises a `UserError` if the meaning of the levels is ambiguous, or there are too many.
    """
    levels_in_masks = mask_levels.pixels_by_level.keys()
    fill = choose_fill_value(ignore_index)
    named_classes = _drop_ignored_names(names_by_level)
    is_black_and_white = levels_in_masks <= {0, WHITE, WHITE_16_BIT} and levels_in_masks != {0}
    if is_black_and_white and len(named_classes) <= 2:
        return MaskIds(_name_two_classes(named_classes), fill, {0: 0, WHITE: 1, WHITE_16_BIT: 1})

    ignored_levels = _choose_ignored_levels(mask_levels, names_by_level, ignore_index)
    is_white_specified = ignore_index is not None or WHITE in names_by_level
    if _may_use_white_for_class_one(mask_levels) and not is_white_specified:
        raise UserError(
            f"Some masks in {root} have only 0 and 255, and no other mask has 255. If 255 means "
            "class 1, set dataset.mask_threshold=1. If it is to be ignored, set "
            "dataset.ignore_index=255."
        )

    if named_classes:
        levels = sorted(named_classes)
    else:
        levels = sorted(levels_in_masks - ignored_levels) or [0]
    is_sparse = levels[0] < 0 or levels[-1] >= min(WHITE, max(MIN_HIGH_LEVEL, 4 * len(levels)))
    if not named_classes and levels[-1] >= MIN_HIGH_LEVEL:
        is_white_ambiguous = is_sparse and WHITE in ignored_levels and not is_white_specified
        _reject_grey_shades(mask_levels, is_white_ambiguous, is_sparse, root)

    if is_sparse:  # Levels that are far apart are renumbered from 0.
        class_levels = [level for level in levels if level not in ignored_levels]
        if fill < len(class_levels):  # No class may get the index that marks ignored pixels.
            class_levels.insert(fill, fill)
    else:
        class_levels = list(range(levels[-1] + 1))

    max_count = WHITE + 1 if fill < WHITE else WHITE  # A fill below 255 is among the levels.
    if len(class_levels) > max_count:
        raise UserError(
            f"The masks in {root} have {len(class_levels):,} classes, and the limit is 255. If "
            "they are instance masks, dataset.mask_threshold=1 learns all objects as one class."
        )

    names = [names_by_level.get(level) or _format_level(level) for level in class_levels]
    class_by_level = {level: index for index, level in enumerate(class_levels)}
    class_by_level |= dict.fromkeys(sorted(ignored_levels), fill)
    return MaskIds(disambiguate_names(names), fill, class_by_level)


def build_threshold_ids(
    mask_levels: MaskLevels, names_by_level: Mapping[int, str], fill: int, threshold: int
) -> MaskIds:
    """Return two classes divided at `threshold`. Raise a `UserError` if no level reaches it."""
    if 0 < max(mask_levels.pixels_by_level, default=0) < threshold:
        raise UserError(f"No mask reaches dataset.mask_threshold={threshold}. Lower it.")
    names = _name_two_classes(_drop_ignored_names(names_by_level))
    return MaskIds(names, fill, {0: 0, 1: 1}, threshold)


def reject_nodata_levels(mask_levels: MaskLevels, ignore_index: int | None, root: Path) -> None:
    """Raise a `UserError` if a common no-data value, such as -9999, would become a class."""
    for nodata in COMMON_NODATA_VALUES:
        if nodata in mask_levels.pixels_by_level and nodata != ignore_index:
            raise UserError(
                f"The masks in {root} have the level {nodata}. If it means no data, set "
                f"dataset.ignore_index={nodata}. If it is a class, name all the levels in "
                "classes.txt, as `ID NAME`."
            )


def _choose_ignored_levels(
    mask_levels: MaskLevels, names_by_level: Mapping[int, str], ignore_index: int | None
) -> set[int]:
    """Return the levels that are named as ignored, plus `ignore_index` or else the default ones."""
    named_classes = _drop_ignored_names(names_by_level)
    named_as_ignored = names_by_level.keys() - named_classes.keys()
    if ignore_index is not None:
        return named_as_ignored | {ignore_index}

    # 255 is a class if the data names it, or if there are higher levels.
    default_levels = set(DEFAULT_IGNORED_LEVELS) - named_classes.keys()
    all_levels = (*mask_levels.pixels_by_level, *named_classes)
    if any(level > WHITE and level != WHITE_16_BIT for level in all_levels):
        default_levels.discard(WHITE)
    return named_as_ignored | default_levels


def _may_use_white_for_class_one(mask_levels: MaskLevels) -> bool:
    """Return whether 255 occurs only in black-and-white masks, while other masks go up to 1."""
    white_pixels = mask_levels.pixels_by_level[WHITE]
    if white_pixels == 0 or white_pixels != mask_levels.binary_white_pixels:
        return False
    return max(mask_levels.pixels_by_level.keys() - {WHITE}, default=0) == 1


def _reject_grey_shades(
    mask_levels: MaskLevels, is_white_ambiguous: bool, is_sparse: bool, root: Path
) -> None:
    """Raise a `UserError` if unnamed levels may be shades of grey, as on a mask's soft edges."""
    pixels_by_level = mask_levels.pixels_by_level
    levels = sorted(pixels_by_level)
    message = f"The masks in {root} have the levels {format_list(levels)}. {NAME_LEVELS_REMEDY}"
    if is_white_ambiguous and WHITE in levels:
        raise UserError(
            f"{message} Or set dataset.ignore_index=255 if 255 is not a class, and -1 if it is "
            f"one. {_suggest_threshold(128)}"
        )

    most_common = dict(pixels_by_level.most_common(2))
    has_soft_edges = sum(most_common.values()) > 0.8 * pixels_by_level.total() and not is_sparse
    if has_soft_edges and most_common.keys() == {0, levels[-1]}:
        threshold = min(levels[-1], WHITE) // 2 + 1
        raise UserError(f"{message} {_suggest_threshold(threshold)}")


def _suggest_threshold(threshold: int) -> str:
    """Return the sentence that suggests this value for dataset.mask_threshold."""
    return f"If the masks are black and white, set dataset.mask_threshold={threshold}."


def _drop_ignored_names(names_by_level: Mapping[int, str]) -> dict[int, str]:
    """Return the names of the real classes by level, without names such as "void"."""
    return {
        level: name for level, name in names_by_level.items() if not _is_ignored_name(level, name)
    }


def _is_ignored_name(level: int, name: str) -> bool:
    """Return whether a level's name in a class file means that its pixels are ignored."""
    is_unlabelled = level in DEFAULT_IGNORED_LEVELS and name.lower() in ("unlabeled", "unlabelled")
    return is_unlabelled or name.lower() in IGNORED_CLASS_NAMES


def _format_level(level: int) -> str:
    """Return the default class name for a level: its number, or #rrggbb for a colour."""
    return f"#{level - COLOUR_LEVEL_OFFSET:06x}" if level >= COLOUR_LEVEL_OFFSET else str(level)


def _name_two_classes(named_classes: Mapping[int, str]) -> list[str]:
    """Return the last two class names, filled up with "background" and "foreground"."""
    names = list(named_classes.values())
    if not names:
        return ["background", "foreground"]
    if len(names) == 1:
        return ["background", names[0]]
    return names[-2:]
