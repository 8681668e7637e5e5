"""Finding the splits and classes in a tree of folders, as archives unpack."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from pipelines.core.errors import DataError, UserError, report, warn
from pipelines.datasets.classes import is_number
from pipelines.formats.folders import (
    EXTENSIONS,
    FIRST_EXTENSIONS,
    entries,
    find_images,
    has_images,
    subfolders,
)
from pipelines.formats.text import read_lines

EXACT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
SPLIT_WORD = re.compile(
    r"(?:^|[^a-z])(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idation)?)|(?P<test>test(?:ing)?))"
    r"(?:set|data|images)?(?:$|[^a-z])"
)
MOST_BESIDE_SPLITS = 3
TINY_IMAGENET_LABELS = "val_annotations.txt"


@dataclass(frozen=True)
class Labelled:
    folder: Path
    paths: list[str]  # relative to the folder
    labels: list[str]  # empty where the folder is flat


def labelled_splits(root: Path) -> dict[str, Labelled]:
    """Those that can be used, with their classes spelled as train's are."""
    folders = split_folders(root)
    train = _labelled(unwrapped(folders.pop("train")))
    if not train.paths:
        raise UserError(f"{train.folder} has no images. Mend dataset.root.")
    spellings = defaultdict(list)
    for label in set(train.labels):
        spellings[_plain(label)].append(label)
    splits = {"train": train}
    for name, folder in folders.items():
        found = _labelled(unwrapped(folder, set(spellings)))
        own = {label: spellings.get(_plain(label), []) for label in set(found.labels)}
        labels = [own[label][0] if len(own[label]) == 1 else label for label in found.labels]
        if len(own) > 1 and spellings and not any(own.values()):
            theirs = ", ".join(sorted(own)[:5])
            raise UserError(
                f"{found.folder} has no class of {train.folder}: it has {theirs}. "
                "Name the class folders alike, or move it away."
            )
        if reason := _why_unused(found, train, shares_a_class=any(own.values())):
            warn(f"not used as {name}: {reason}", kind="unused folder", where=found.folder)
        else:
            splits[name] = replace(found, labels=labels)
    return splits


def first_labelled_splits(root: Path) -> dict[str, Labelled]:
    """By the rules that runs saved without dataset.reading_rules were trained under."""
    named = {EXACT_NAMES.get(each.name.lower()): each for each in subfolders(root)}
    others = [each for each in _folders(root) if each.name.lower() not in EXACT_NAMES]
    folders = {name: folder for name, folder in named.items() if name}
    if "train" not in folders or (others and len(folders) == 1):
        folders = {"train": root}
    splits = {name: _labelled(folder, FIRST_EXTENSIONS) for name, folder in folders.items()}
    if not splits["train"].paths:
        raise UserError(f"{root} has no images. Mend dataset.root.")
    is_labelled = bool(splits["train"].labels)
    return {k: v for k, v in splits.items() if v.paths and bool(v.labels) == is_labelled}


def split_folders(root: Path) -> dict[str, Path]:
    """With only `train`, which is the root itself, where its folders are classes."""
    root = unwrapped(root)
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for folder in subfolders(root):
        if (split := split_in(folder.name)) or has_images(folder):
            by_split[split].append(folder)
    others = by_split.pop(None, [])
    if not _are_splits(by_split, others):
        return {"train": root}
    splits = {}
    for name, folders in by_split.items():
        chosen = [each for each in folders if each.name.lower() in EXACT_NAMES] or folders
        if len(chosen) > 1:
            both = " and ".join(each.name for each in chosen)
            raise UserError(f"{root} has {both}, which could each be {name}. Rename or move one.")
        splits[str(name)] = chosen[0]
        others += [each for each in folders if each != chosen[0]]
    for folder in others:
        warn("not used: it is neither train, val nor test.", kind="unused folder", where=folder)
    return splits


def _are_splits(by_split: dict[str | None, list[Path]], others: list[Path]) -> bool:
    """A train/ among other classes is the class of trains, as is a bullet_train/."""
    if "train" not in by_split:
        return False
    names = {folder.name.lower() for folders in by_split.values() for folder in folders}
    if not others or ("train" in names and len(names & EXACT_NAMES.keys()) > 1):
        return True
    holds_classes = len(_folders(unwrapped(by_split["train"][0]))) > 1
    are_flat = not any(len(_folders(unwrapped(folder))) > 1 for folder in others)
    return holds_classes and len(others) <= MOST_BESIDE_SPLITS and (are_flat or len(by_split) > 1)


def unwrapped(folder: Path, classes: set[str] | None = None) -> Path:
    """Past folders that hold nothing but one other, unless that one is a class."""
    while not _holds_an_image(folder) and len(inner := _folders(folder)) == 1:
        is_doubled = inner[0].name == folder.name and split_in(folder.name)
        holds_folders = _folders(inner[0]) and not _holds_an_image(inner[0])
        if _plain(inner[0].name) in (classes or ()) or not (is_doubled or holds_folders):
            break
        if split_in(inner[0].name) and not split_in(folder.name):
            break  # a lone split, which an empty val/ may lie beside
        if classes is None and len(_folders(inner[0])) == 1 and not _folders(_folders(inner[0])[0]):
            break  # a lone class with its images in a folder
        folder = inner[0]
    return folder


def _labelled(folder: Path, extensions: tuple[str, ...] = EXTENSIONS) -> Labelled:
    paths = find_images(folder, extensions)
    if extensions is EXTENSIONS and (folder / TINY_IMAGENET_LABELS).exists():
        return _by_annotations(folder, paths)
    in_classes = [path for path in paths if "/" in path]
    if not in_classes:
        return Labelled(folder, paths, [])
    _refuse_splits_as_classes(folder, in_classes)
    for stray in (path for path in paths if "/" not in path):
        cause = "this image lies beside the class folders. Move it into one, or away."
        report(DataError(cause, kind="no class", where=folder / stray))
    tops = [path.partition("/")[0] for path in in_classes]
    for empty in sorted({each.name for each in subfolders(folder)} - set(tops)):
        warn("no class: it has no images.", kind="unused folder", where=folder / empty)
    # macOS and Linux spell accents differently, and the classes must match.
    return Labelled(folder, in_classes, [unicodedata.normalize("NFC", top) for top in tops])


def _by_annotations(folder: Path, paths: list[str]) -> Labelled:
    table = folder / TINY_IMAGENET_LABELS
    labels = {cells[0]: cells[1] for _, line in read_lines(table) if len(cells := line.split()) > 1}
    names = [path.rpartition("/")[2] for path in paths]
    if lacking := [name for name in names if name not in labels]:
        raise DataError(f"no line gives the class of {lacking[0]}.", kind="no class", where=table)
    return Labelled(folder, paths, [labels[name] for name in names])


def _why_unused(found: Labelled, train: Labelled, shares_a_class: bool) -> str | None:
    if not found.paths:
        return "it has no images."
    if found.labels and not train.labels:
        return "it has class folders, and train has none."
    if train.labels and not shares_a_class:
        place = (
            f"{found.folder.name}/{found.labels[0]} is no class of train. " if found.labels else ""
        )
        return f"{place}Sort its images into class folders, or list them for dataset=image_table."
    return None


def _refuse_splits_as_classes(folder: Path, paths: list[str]) -> None:
    inner = defaultdict(set)
    for top, *rest in (path.split("/", 2) for path in paths):
        inner[top].add(rest[0] if len(rest) > 1 else None)
    shared = set.intersection(*inner.values())
    is_split = any("train" in top.lower() or split_in(top) for top in inner)
    if len(inner) > 1 and len(shared - {None}) > 1 and is_split:
        raise UserError(
            f"{folder} has {', '.join(inner)}, which look like splits with the same classes. "
            "Name them train, val and test, or point dataset.root at one."
        )


def split_in(name: str) -> str | None:
    """Of `seg_train`, `Training` or `test1`. A name with two, such as train_test, is neither."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "  ", name).lower()
    found = {match.lastgroup for match in SPLIT_WORD.finditer(words)}
    return found.pop() if len(found) == 1 else None


def _plain(label: str) -> str:
    return (
        str(int(label)) if is_number(label) else re.sub(r"[\s_-]+", " ", label).strip().casefold()
    )


def _folders(folder: Path) -> list[Path]:
    """Those with images in them."""
    return list(filter(has_images, subfolders(folder)))


def _holds_an_image(folder: Path) -> bool:
    return any(each.name.lower().endswith(EXTENSIONS) for each in entries(folder))
