"""Which split the folders on an example's path name."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from pipelines.core.names import SPLIT_WORD, shared_length, split_in, split_named, words_of

UNUSED = "unused"  # in place of a split, for an example that the data leaves out


def splits_by_folder(folders: Collection[str]) -> dict[str, str | None]:
    """Return each folder's split, `UNUSED` or None. The folders are relative to the root.

    The outermost folder that names a split decides, so train/test_rig is train. Folders that all
    paths share say nothing, and nor does one that itself holds train beside val or test.
    """
    paths = {folder: _parts(folder) for folder in folders}
    shared_depth = shared_length(list(paths.values()))
    children: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths.values():
        for depth in range(shared_depth, len(path)):
            children[path[:depth]].add(path[depth])
    named = {parent: _name_splits(names) for parent, names in children.items()}

    def split_of(path: tuple[str, ...], needs_plain_name: bool) -> str | None:
        for depth in range(shared_depth, len(path)):
            name = path[depth]
            split, is_plain = named[path[:depth]].get(name, (None, False))
            holds_splits = _holds_splits(name, named.get(path[: depth + 1], {}))
            if split and (is_plain or not needs_plain_name) and not holds_splits:
                return split
        return None

    splits = {folder: split_of(path, False) for folder, path in paths.items()}
    if None not in splits.values():
        return splits
    # Beside folders that name no split, bullet_train and test_tube are classes or scenes.
    splits = {folder: split_of(path, True) for folder, path in paths.items()}
    if _are_train_and_another(splits.values()):
        return {folder: split or UNUSED for folder, split in splits.items()}
    return splits


def split_in_path(folder: str) -> str | None:
    """Return the split that one path names, whatever lies beside it. A plain name comes first."""
    names = _parts(folder)
    plain = (split_in(name) for name in names if _is_plain(name))
    return next(filter(None, [*plain, *map(split_in, names)]), None)


def split_of_file(path: str) -> str | None:
    """Return the split that an annotation file's name states, or else that of its folders."""
    folder, name = os.path.split(path)
    return split_in(os.path.splitext(name)[0]) or split_in_path(folder)


def are_counterparts(name: str, train_name: str, split: str) -> bool:
    """Return whether a folder is to a split what the other is to train, as valannot, trainannot."""
    if split_in(train_name) == "train":
        return split_in(name) == split and without_split(name) == without_split(train_name)
    return "train" in train_name and name == train_name.replace("train", split)


def without_split(name: str) -> str:
    return "" if split_named(name) else SPLIT_WORD.sub("", words_of(name))


def _parts(folder: str) -> tuple[str, ...]:
    """Folders above the root say nothing."""
    return () if not folder or os.path.isabs(folder) else tuple(folder.split("/"))


def _name_splits(names: set[str]) -> dict[str, tuple[str, bool]]:
    """Return the split of each sibling folder that names one, and whether it does so plainly."""
    named = {name: (split, _is_plain(name)) for name in names if (split := split_in(name))}
    # A name is plain too if it has a counterpart, as site_train has in site_val.
    train_names = {without_split(name): name for name in named if named[name][0] == "train"}
    for name, (split, _) in list(named.items()):
        if split != "train" and (train_name := train_names.get(without_split(name))):
            named |= {name: (split, True), train_name: ("train", True)}
    for name in names - named.keys():
        for split in ("val", "test"):
            if split in name and name.replace(split, "train") in names:
                named |= {name: (split, True), name.replace(split, "train"): ("train", True)}
    return named


def _is_plain(name: str) -> bool:
    """Return whether a name says no more than its split, as val2017 and train_images do."""
    return bool(split_named(re.sub(r"[\W\d_]+", "", name)))


def _holds_splits(name: str, inner: dict[str, tuple[str, bool]]) -> bool:
    if split_named(name):  # train/train_rig and train/test_rig are both train.
        return _are_train_and_another(map(split_named, inner))
    return _are_train_and_another(split for split, _ in inner.values())


def _are_train_and_another(splits: Iterable[str | None]) -> bool:
    named = set(splits) - {None}
    return "train" in named and len(named) > 1
