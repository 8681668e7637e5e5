"""Finding the splits and classes in a tree of folders, as archives unpack."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pipelines.core import DataError, UserError, report, warn
from pipelines.core.names import closest_named, split_in, split_named
from pipelines.datasets.annotations.classes import is_number
from pipelines.io.folders import entries, find_images, has_images, image_endings, subfolders
from pipelines.io.text import read_lines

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
        [chosen] = closest_named({f: f.name for f in folders}, str(name), "Rename or move one.")
        splits[str(name)] = chosen
        others += [each for each in folders if each != chosen]
    for folder in others:
        warn("not used: it is neither train, val nor test.", kind="unused folder", where=folder)
    return splits


def in_words(root: Path, folders: Mapping[str, Path]) -> str:
    """For the log."""
    return "".join(f", {k} in {v.relative_to(root)}/" for k, v in folders.items() if v != root)


def _are_splits(by_split: dict[str | None, list[Path]], others: list[Path]) -> bool:
    """A train/ among other classes is the class of trains, as is a bullet_train/."""
    if "train" not in by_split:
        return False
    named = {split_named(folder.name) for folders in by_split.values() for folder in folders}
    if not others or ("train" in named and named & {"val", "test"}):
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


def _labelled(folder: Path) -> Labelled:
    paths = find_images(folder)
    if (folder / TINY_IMAGENET_LABELS).exists():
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
        place = "".join(f"{found.folder.name}/{c} is no class of train. " for c in found.labels[:1])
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


def _plain(label: str) -> str:
    words = re.sub(r"[\s_-]+", " ", label).strip().casefold()
    return str(int(label)) if is_number(label) else words


def _folders(folder: Path) -> list[Path]:
    """Those with images in them."""
    return list(filter(has_images, subfolders(folder)))


def _holds_an_image(folder: Path) -> bool:
    endings = image_endings(found := entries(folder))
    return any(each.name.lower().endswith(endings) for each in found)
