"""Detects an example's split from the names of the folders on its path.

A name is *plain* if it says nothing but its split, as val2017 and train_images do. A name such as
bullet_train contains a split's word, but is not plain.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from pipelines.core.names import (
    SPLIT_WORD,
    count_common_parts,
    find_split_in_name,
    parse_split_name,
    to_lowercase_words,
)

UNUSED = "unused"  # takes the place of a split for an example that the data leaves out


class FolderSplit(NamedTuple):
    """The split that a folder's name contains, and whether the name is plain."""

    split: str
    is_plain: bool


def detect_folder_splits(folders: Collection[str]) -> dict[str, str | None]:
    """Return each folder's split, `UNUSED`, or None. The folders are relative to the root.

    The outermost folder that names a split decides, so train/test_rig is train. Folders that all
    paths share are ignored, and so is a folder that itself holds train beside val or test.
    """
    paths = {folder: _to_parts(folder) for folder in folders}
    shared_depth = count_common_parts(list(paths.values()))

    children: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths.values():
        for depth in range(shared_depth, len(path)):
            children[path[:depth]].add(path[depth])
    child_splits = {parent: _detect_sibling_splits(names) for parent, names in children.items()}

    def find_outermost_split(path: tuple[str, ...], require_plain: bool) -> str | None:
        """Return the split of the outermost folder in a path that names one, or None."""
        for depth in range(shared_depth, len(path)):
            name = path[depth]
            folder_split = child_splits[path[:depth]].get(name)
            if folder_split is None or (require_plain and not folder_split.is_plain):
                continue
            if not _contains_splits(name, child_splits.get(path[: depth + 1], {})):
                return folder_split.split
        return None

    splits = {
        folder: find_outermost_split(path, require_plain=False) for folder, path in paths.items()
    }
    if None not in splits.values():
        return splits

    # Beside folders that name no split, bullet_train and test_tube are classes or scenes.
    splits = {
        folder: find_outermost_split(path, require_plain=True) for folder, path in paths.items()
    }
    if _has_train_and_another(splits.values()):
        return {folder: split or UNUSED for folder, split in splits.items()}
    return splits


def detect_path_split(folder: str) -> str | None:
    """Return the split that a relative folder path names, without looking at other folders.

    The outermost plain name decides, or else the outermost name that contains a split's word.
    """
    names = _to_parts(folder)
    plain_names = [name for name in names if _is_plain(name)]
    for name in (*plain_names, *names):
        split = find_split_in_name(name)
        if split:
            return split
    return None


def detect_file_split(path: str) -> str | None:
    """Return the split in an annotation file's name, or else in its folders' names, or None."""
    folder, name = os.path.split(path)
    return find_split_in_name(os.path.splitext(name)[0]) or detect_path_split(folder)


def are_counterparts(name: str, train_name: str, split: str) -> bool:
    """Return whether `name` is a split's version of `train_name`, as valannot is of trainannot."""
    if find_split_in_name(train_name) == "train":
        if find_split_in_name(name) != split:
            return False
        return remove_split_word(name) == remove_split_word(train_name)
    return "train" in train_name and name == train_name.replace("train", split)


def remove_split_word(name: str) -> str:
    """Return a name in lower case without its split's word, such as "_red" for train_red."""
    return "" if parse_split_name(name) else SPLIT_WORD.sub("", to_lowercase_words(name))


def _to_parts(folder: str) -> tuple[str, ...]:
    """Return the names on a relative path. An absolute path is outside the root, and has none."""
    if not folder or os.path.isabs(folder):
        return ()
    return tuple(folder.split("/"))


def _detect_sibling_splits(names: set[str]) -> dict[str, FolderSplit]:
    """Return the split of each of these sibling folders whose name contains one."""
    splits = {}
    for name in names:
        split = find_split_in_name(name)
        if split:
            splits[name] = FolderSplit(split, _is_plain(name))

    # A name also counts as plain if it has a counterpart, as site_train has in site_val.
    train_names = {
        remove_split_word(name): name for name in splits if splits[name].split == "train"
    }
    for name, (split, _) in list(splits.items()):
        train_name = train_names.get(remove_split_word(name))
        if split != "train" and train_name:
            splits[name] = FolderSplit(split, is_plain=True)
            splits[train_name] = FolderSplit("train", is_plain=True)

    # With a counterpart, the split need not be a separate word, as in valannot and trainannot.
    for name in names - splits.keys():
        for split in ("val", "test"):
            train_name = name.replace(split, "train")
            if split in name and train_name in names:
                splits[name] = FolderSplit(split, is_plain=True)
                splits[train_name] = FolderSplit("train", is_plain=True)
    return splits


def _is_plain(name: str) -> bool:
    """Return whether a name says nothing but its split, as val2017 and train_images do."""
    return bool(parse_split_name(re.sub(r"[\W\d_]+", "", name)))


def _contains_splits(name: str, child_splits: dict[str, FolderSplit]) -> bool:
    """Return whether a folder's subfolders are themselves train and another split."""
    if parse_split_name(name):  # train/train_rig and train/test_rig are both train.
        return _has_train_and_another(parse_split_name(child) for child in child_splits)
    return _has_train_and_another(child.split for child in child_splits.values())


def _has_train_and_another(splits: Iterable[str | None]) -> bool:
    """Return whether these splits include train and at least one other split."""
    distinct_splits = set(splits) - {None}
    return "train" in distinct_splits and len(distinct_splits) > 1
