"""Class folders, as archives unpack: perhaps wrapped, doubled, or in a folder for each split."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from pipelines.core import DataError, UserError, report, warn
from pipelines.core.names import closest_named, split_in, split_named
from pipelines.data.examples import Examples, relative, repeated, text_column, texts
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import is_number
from pipelines.data.splits.stated import Listing
from pipelines.io.text import read_lines

MOST_BESIDE_SPLITS = 3
TINY_IMAGENET_LABELS = "val_annotations.txt"


@dataclass(frozen=True)
class ClassTree:
    """One folder of class folders, or a flat folder of images."""

    folder: Path
    paths: list[str]  # relative to the folder
    labels: list[str]  # empty where the folder is flat


def list_class_folders(index: FileIndex) -> Listing:
    """Return a row for each image, with its class spelled as the first tree spells it."""
    first_top, *other_tops = _find_tops(index)
    first = _read_tree(index, unwrap(index, first_top))
    if not first.paths:
        raise UserError(f"{first.folder} has no images. Mend dataset.root.")
    trees = {first_top: first}
    for top in other_tops:
        if tree := _read_other_tree(index, top, first):
            trees[top] = tree
    prefixes = [relative(f"{tree.folder}/", index.root) for tree in trees.values()]
    parts = list(zip(prefixes, trees.values(), strict=True))
    names = texts([prefix + path for prefix, tree in parts for path in tree.paths])
    columns = {"path": text_column(names)}
    if first.labels:
        columns["label"] = texts([label for tree in trees.values() for label in tree.labels])
    layout = "class folders" if first.labels else "images with no classes"
    if any(prefixes):
        layout += f" in {', '.join(prefixes)}"
    examples = Examples(
        root=index.root, layout=layout, names=names, files=(names,), columns=columns
    )
    # The splitter sees only the tops, since a class may be called train or test.
    counts = [len(tree.paths) for tree in trees.values()]
    return Listing(examples, folders=repeated([top.name for top in trees], counts))


def unwrap(index: FileIndex, folder: Path, classes: set[str] | None = None) -> Path:
    """Go down through folders that hold nothing but one other, unless that one is a class."""
    while not index.contents(folder).images and len(inner := _with_images(index, folder)) == 1:
        [child] = inner
        grandchildren = _with_images(index, child)
        is_doubled = child.name == folder.name and split_in(folder.name)
        holds_folders = grandchildren and not index.contents(child).images
        if _plain(child.name) in (classes or ()) or not (is_doubled or holds_folders):
            break
        if split_in(child.name) and not split_in(folder.name):
            break  # It is a lone split, which an empty val/ may lie beside.
        if (
            classes is None
            and len(grandchildren) == 1
            and not _with_images(index, grandchildren[0])
        ):
            break  # It is a lone class with its images in a folder.
        folder = child
    return folder


def _find_tops(index: FileIndex) -> list[Path]:
    """Return the folders that hold class folders: the root, or train's and those beside it."""
    root = unwrap(index, index.root)
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for folder in index.subfolders(root):
        if (split := split_in(folder.name)) or index.has_images(folder):
            by_split[split].append(folder)
    others = by_split.pop(None, [])
    if not _hold_classes(index, by_split, others):
        return [root]
    tops = []
    for split in sorted(by_split, key=lambda split: split != "train"):
        names = {folder: folder.name for folder in by_split[split]}
        tops += closest_named(names, str(split), "Rename or move one.")
        others += [folder for folder in by_split[split] if folder not in tops]
    for folder in others:
        warn("not used: it is neither train, val nor test.", kind="unused folder", where=folder)
    return tops


def _hold_classes(
    index: FileIndex, by_split: dict[str | None, list[Path]], others: list[Path]
) -> bool:
    """Return whether the folders with splits' names hold the classes, rather than being classes.

    A train/ among other classes is the class of trains, as is a bullet_train/.
    """
    if "train" not in by_split:
        return False
    named = {split_named(folder.name) for folders in by_split.values() for folder in folders}
    if not others or ("train" in named and named & {"val", "test"}):
        return True

    def has_classes(folder: Path) -> bool:
        return len(_with_images(index, unwrap(index, folder))) > 1

    if not has_classes(by_split["train"][0]) or len(others) > MOST_BESIDE_SPLITS:
        return False
    return len(by_split) > 1 or not any(map(has_classes, others))


def _read_tree(index: FileIndex, folder: Path) -> ClassTree:
    paths = index.images_under(folder)
    if TINY_IMAGENET_LABELS in index.contents(folder).others:
        index.claim([folder / TINY_IMAGENET_LABELS])
        return _read_tiny_imagenet(folder, paths)
    in_classes = [path for path in paths if "/" in path]
    if not in_classes:
        return ClassTree(folder, paths, [])
    _refuse_splits_as_classes(folder, in_classes)
    for name in sorted(index.contents(folder).images):
        cause = "this image lies beside the class folders. Move it into one, or away."
        report(DataError(cause, kind="no class", where=folder / name))
    classes = [path.partition("/")[0] for path in in_classes]
    for empty in sorted(set(index.contents(folder).folders) - set(classes)):
        warn("no class: it has no images.", kind="unused folder", where=folder / empty)
    # macOS and Linux spell accents differently, and the classes must match.
    return ClassTree(folder, in_classes, [unicodedata.normalize("NFC", name) for name in classes])


def _read_other_tree(index: FileIndex, top: Path, train: ClassTree) -> ClassTree | None:
    """Return a tree with its classes spelled as train's are, or None if it does not suit train."""
    spellings = defaultdict(list)
    for label in set(train.labels):
        spellings[_plain(label)].append(label)
    tree = _read_tree(index, unwrap(index, top, set(spellings)))
    in_train = {label: spellings.get(_plain(label), []) for label in set(tree.labels)}
    shares_a_class = any(in_train.values())
    if len(in_train) > 1 and train.labels and not shares_a_class:
        raise UserError(
            f"{tree.folder} has no class of {train.folder}: it has "
            f"{', '.join(sorted(in_train)[:5])}. Name the class folders alike, or move it away."
        )
    if reason := _why_unused(tree, train, shares_a_class):
        warn(f"not used as {split_in(top.name)}: {reason}", kind="unused folder", where=tree.folder)
        return None
    labels = [in_train[label][0] if len(in_train[label]) == 1 else label for label in tree.labels]
    return replace(tree, labels=labels)


def _read_tiny_imagenet(folder: Path, paths: list[str]) -> ClassTree:
    table = folder / TINY_IMAGENET_LABELS
    labels = {cells[0]: cells[1] for _, line in read_lines(table) if len(cells := line.split()) > 1}
    names = [path.rpartition("/")[2] for path in paths]
    if missing := [name for name in names if name not in labels]:
        raise DataError(f"no line gives the class of {missing[0]}.", kind="no class", where=table)
    return ClassTree(folder, paths, [labels[name] for name in names])


def _why_unused(tree: ClassTree, train: ClassTree, shares_a_class: bool) -> str | None:
    if not tree.paths:
        return "it has no images."
    if tree.labels and not train.labels:
        return "it has class folders, and train has none."
    if train.labels and not shares_a_class:
        remedy = "Sort its images into class folders, or list them for dataset=image_table."
        if tree.labels:
            return f"{tree.folder.name}/{tree.labels[0]} is no class of train. {remedy}"
        return remedy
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


def _with_images(index: FileIndex, folder: Path) -> list[Path]:
    return list(filter(index.has_images, index.subfolders(folder)))
