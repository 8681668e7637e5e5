"""The layout with a folder for each class, as in torchvision's ImageFolder.

As in unpacked archives, the class folders may be inside wrapper folders, a doubled folder such as
train/train, or a folder for each split.
"""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from pipelines.core import DataError, UserError, report, warn
from pipelines.core.names import choose_path_for_split, find_split_in_name, parse_split_name
from pipelines.data.examples import (
    Examples,
    repeat_values,
    to_object_array,
    to_relative_path,
    to_utf8_column,
)
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import is_number
from pipelines.data.splits.predefined import Listing
from pipelines.io.text import read_lines

# With more other folders than this beside it, a folder called train may be a class.
MAX_FOLDERS_BESIDE_SPLITS = 3
TINY_IMAGENET_LABELS = "val_annotations.txt"


@dataclass(frozen=True)
class ClassTree:
    """The images and labels under one folder, which holds class folders or only images."""

    folder: Path
    paths: list[str]  # relative to the folder
    labels: list[str]  # one for each path, or empty if there are no class folders


def list_class_folders(index: FileIndex) -> Listing:
    """List every image with its class, spelling the classes of val and test as train does."""
    train_folder, *other_folders = _find_split_folders(index)
    train_tree = _read_tree(index, skip_wrapper_folders(index, train_folder))
    if not train_tree.paths:
        raise UserError(f"{train_tree.folder} has no images. Correct dataset.root.")

    trees = {train_folder: train_tree}
    for folder in other_folders:
        tree = _read_val_or_test_tree(index, folder, train_tree)
        if tree:
            trees[folder] = tree

    prefixes = [to_relative_path(f"{tree.folder}/", index.root) for tree in trees.values()]
    paths = []
    for prefix, tree in zip(prefixes, trees.values(), strict=True):
        paths += [prefix + path for path in tree.paths]
    names = to_object_array(paths)

    columns = {"path": to_utf8_column(names)}
    layout = "images with no classes"
    if train_tree.labels:
        columns["label"] = to_object_array(
            [label for tree in trees.values() for label in tree.labels]
        )
        layout = "class folders"
    if any(prefixes):
        layout += f" in {', '.join(prefixes)}"
    examples = Examples(
        root=index.root, layout=layout, names=names, files=(names,), columns=columns
    )

    # The splitter sees only the split folders, because a class may be called train or test.
    counts = [len(tree.paths) for tree in trees.values()]
    return Listing(examples, folders=repeat_values([folder.name for folder in trees], counts))


def find_folder_labels(index: FileIndex) -> dict[str, str]:
    """Return the class of each image that is in a class folder, by its path under the root.

    Unlike a dataset, the folder may also have images with no class. With under two classes, the
    result is empty.
    """
    root = skip_wrapper_folders(index, index.root)
    by_split, other_folders = _group_by_split(index, root)
    folders = [root]
    if _are_split_folders(index, by_split, other_folders) or not other_folders:
        folders = index.list_subfolders(root)

    labels = {}
    for folder in folders:
        parent = skip_wrapper_folders(index, folder)
        prefix = to_relative_path(f"{parent}/", index.root)
        for path in index.find_images(parent):
            if "/" in path:
                labels[prefix + path] = unicodedata.normalize("NFC", path.partition("/")[0])
    return labels if len(set(labels.values())) > 1 else {}


def skip_wrapper_folders(
    index: FileIndex, folder: Path, class_names: set[str] | None = None
) -> Path:
    """Descend through wrapper folders, whose images are all in one subfolder, and return the last.

    The descent never enters a class or a single split. `class_names` are the normalized names of
    the classes, if they are known.
    """
    while not index.list_folder(folder).images:
        children = _list_folders_with_images(index, folder)
        if len(children) != 1 or not _should_descend(index, folder, children[0], class_names):
            break
        folder = children[0]
    return folder


def _should_descend(
    index: FileIndex, folder: Path, child: Path, class_names: set[str] | None
) -> bool:
    """Return whether `folder` merely wraps `child`, its only subfolder with images."""
    grandchildren = _list_folders_with_images(index, child)
    if class_names and _normalize_label(child.name) in class_names:
        return False

    is_doubled_split = child.name == folder.name and find_split_in_name(folder.name) is not None
    holds_only_folders = bool(grandchildren) and not index.list_folder(child).images
    if not is_doubled_split and not holds_only_folders:
        return False

    # The child is the only split with images, and there may be an empty val/ beside it.
    if find_split_in_name(child.name) and not find_split_in_name(folder.name):
        return False

    # The child may also be the only class, with its images in a subfolder.
    if class_names is None and len(grandchildren) == 1:
        return bool(_list_folders_with_images(index, grandchildren[0]))
    return True


def _find_split_folders(index: FileIndex) -> list[Path]:
    """Return each split's folder, train's first, or only the root if it holds the classes itself.

    A warning names each folder beside the splits that is not used.
    """
    root = skip_wrapper_folders(index, index.root)
    by_split, other_folders = _group_by_split(index, root)
    if not _are_split_folders(index, by_split, other_folders):
        return [root]

    split_folders = []
    for split in sorted(by_split, key=lambda split: split != "train"):
        names = {folder: folder.name for folder in by_split[split]}
        split_folders += choose_path_for_split(names, split, "Rename or move one.")
        other_folders += [folder for folder in by_split[split] if folder not in split_folders]

    for folder in other_folders:
        warn("not used: it is neither train, val nor test.", kind="unused folder", where=folder)
    return split_folders


def _group_by_split(index: FileIndex, root: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return the subfolders whose names mention each split, and the others that have images."""
    by_split: dict[str, list[Path]] = defaultdict(list)
    other_folders = []
    for folder in index.list_subfolders(root):
        split = find_split_in_name(folder.name)
        if split:
            by_split[split].append(folder)
        elif index.has_images(folder):
            other_folders.append(folder)
    return by_split, other_folders


def _are_split_folders(
    index: FileIndex, by_split: dict[str, list[Path]], other_folders: list[Path]
) -> bool:
    """Return whether the folders whose names contain a split's word are splits and not classes.

    Among other classes, train/ is the class of trains, and so is bullet_train/.
    """

    def has_classes(folder: Path) -> bool:
        """Return whether a folder has more than one subfolder of images."""
        return len(_list_folders_with_images(index, skip_wrapper_folders(index, folder))) > 1

    if "train" not in by_split:
        folders = [folder for folders in by_split.values() for folder in folders]
        return not other_folders and len(folders) == 1 and has_classes(folders[0])
    if not other_folders:
        return True

    exact_splits = {
        parse_split_name(folder.name) for folders in by_split.values() for folder in folders
    }
    if "train" in exact_splits and ("val" in exact_splits or "test" in exact_splits):
        return True

    if not has_classes(by_split["train"][0]) or len(other_folders) > MAX_FOLDERS_BESIDE_SPLITS:
        return False
    return len(by_split) > 1 or not any(has_classes(folder) for folder in other_folders)


def _read_tree(index: FileIndex, folder: Path) -> ClassTree:
    """List the images under a folder, each labelled with the name of its top-level subfolder.

    An image that is directly beside the class folders is reported as an error.
    """
    paths = index.find_images(folder)
    contents = index.list_folder(folder)
    if TINY_IMAGENET_LABELS in contents.others:
        index.claim([folder / TINY_IMAGENET_LABELS])
        return _read_tiny_imagenet(folder, paths)

    labelled_paths = [path for path in paths if "/" in path]
    if not labelled_paths:
        return ClassTree(folder, paths, [])

    _check_classes_are_not_splits(folder, labelled_paths)
    for name in sorted(contents.images):
        cause = "this image is beside the class folders. Move it into one of them, or remove it."
        report(DataError(cause, kind="no class", where=folder / name))

    labels = [path.partition("/")[0] for path in labelled_paths]
    for name in sorted(set(contents.folders) - set(labels)):
        warn("not used as a class: it has no images.", kind="unused folder", where=folder / name)

    # macOS and Linux encode accents differently, and the class names must be the same on both.
    labels = [unicodedata.normalize("NFC", label) for label in labels]
    return ClassTree(folder, labelled_paths, labels)


def _read_val_or_test_tree(
    index: FileIndex, split_folder: Path, train_tree: ClassTree
) -> ClassTree | None:
    """List a val or test folder, with its classes spelled as in train.

    If the folder does not suit train, warn and return None. Raise an error if it has several
    classes and train has none of them.
    """
    train_spellings = defaultdict(list)
    for label in set(train_tree.labels):
        train_spellings[_normalize_label(label)].append(label)

    tree = _read_tree(index, skip_wrapper_folders(index, split_folder, set(train_spellings)))
    matches = {
        label: train_spellings.get(_normalize_label(label), []) for label in set(tree.labels)
    }
    shares_a_class = any(matches.values())
    if len(matches) > 1 and train_tree.labels and not shares_a_class:
        raise UserError(
            f"{tree.folder} has no class of {train_tree.folder}: it has "
            f"{', '.join(sorted(matches)[:5])}. Give the class folders the same names, or move "
            "it away."
        )

    reason = _explain_unusable_tree(tree, train_tree, shares_a_class)
    if reason:
        cause = f"not used as {find_split_in_name(split_folder.name)}: {reason}"
        warn(cause, kind="unused folder", where=tree.folder)
        return None

    labels = [matches[label][0] if len(matches[label]) == 1 else label for label in tree.labels]
    return replace(tree, labels=labels)


def _read_tiny_imagenet(folder: Path, paths: list[str]) -> ClassTree:
    """Label the images of Tiny ImageNet's val folder from its val_annotations.txt."""
    labels_path = folder / TINY_IMAGENET_LABELS
    label_by_name = {}
    for _, line in read_lines(labels_path):
        cells = line.split()
        if len(cells) > 1:
            label_by_name[cells[0]] = cells[1]

    names = [path.rpartition("/")[2] for path in paths]
    for name in names:
        if name not in label_by_name:
            cause = f"no line gives the class of {name}."
            raise DataError(cause, kind="no class", where=labels_path)
    return ClassTree(folder, paths, [label_by_name[name] for name in names])


def _explain_unusable_tree(
    tree: ClassTree, train_tree: ClassTree, shares_a_class: bool
) -> str | None:
    """Return why a val or test folder cannot be used together with train, or None if it can."""
    if not tree.paths:
        return "it has no images."
    if tree.labels and not train_tree.labels:
        return "it has class folders, and train has none."
    if train_tree.labels and not shares_a_class:
        remedy = "Sort its images into class folders, or list them for dataset=image_table."
        if tree.labels:
            return f"{tree.folder.name}/{tree.labels[0]} is not a class of train. {remedy}"
        return remedy
    return None


def _check_classes_are_not_splits(folder: Path, paths: list[str]) -> None:
    """Raise an error if the supposed class folders look like splits that hold the same classes."""
    subfolders_by_class: dict[str, set[str]] = {}
    for path in paths:
        parts = path.split("/", 2)
        subfolders = subfolders_by_class.setdefault(parts[0], set())
        if len(parts) > 2:
            subfolders.add(parts[1])

    shared_subfolders = set.intersection(*subfolders_by_class.values())
    has_split_name = any(
        "train" in name.lower() or find_split_in_name(name) for name in subfolders_by_class
    )
    if len(subfolders_by_class) > 1 and len(shared_subfolders) > 1 and has_split_name:
        raise UserError(
            f"{folder} has {', '.join(subfolders_by_class)}, which look like splits with the same "
            "classes. Name them train, val and test, or point dataset.root at one."
        )


def _normalize_label(label: str) -> str:
    """Return a class name in a form for comparing, without case, separators or leading zeros."""
    if is_number(label):
        return str(int(label))
    return re.sub(r"[\s_-]+", " ", label).strip().casefold()


def _list_folders_with_images(index: FileIndex, folder: Path) -> list[Path]:
    """Return a folder's direct subfolders that have an image at any depth."""
    return [subfolder for subfolder in index.list_subfolders(folder) if index.has_images(subfolder)]
