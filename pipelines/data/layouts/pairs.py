"""Finds the two sets of files in a dataset of pairs, such as its images and its masks.

The sets are told apart by their folders, or else by their file names. Each set has a *role*: image,
mask, input or target.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.core import UserError, warn
from pipelines.core.names import (
    choose_path_for_split,
    find_split_in_name,
    format_list,
    parse_split_name,
)
from pipelines.data.examples import build_examples_from_files, to_relative_path
from pipelines.data.index import FileIndex
from pipelines.data.layouts.class_folders import skip_wrapper_folders
from pipelines.data.layouts.matching import FilesWithStems, Match
from pipelines.data.splits.folders import are_counterparts, detect_folder_splits
from pipelines.data.splits.predefined import Listing

WORD = re.compile("[A-Za-z]+")
# Words in the name of a folder that has the same masks in another form, as in masks_color.
OTHER_FORM_WORDS = re.compile(r"colou?r|rgb|vis|viz|overlay|preview|png|npy|tif|raw|aug", re.I)

# The files of the first role, and those of the second.
FilesByRole = tuple[FilesWithStems, FilesWithStems]


class UnclearRolesError(UserError):
    """Neither the folders nor the names of the files tell the two roles apart."""


@dataclass(frozen=True)
class PairRole:
    """One role in a pair, such as the image or the mask, and how to recognize its files."""

    name: str  # the start of its settings' names, such as "mask" for dataset.mask_dir
    pattern: re.Pattern[str]  # matches the words that its folders and files are usually named with
    folder: Path | None = None  # the user's dataset.NAME_dir
    suffix: str | None = None  # the user's dataset.NAME_suffix
    # The extensions that tell its file from a partner with the same stem, the likeliest first.
    extensions: Sequence[str] = ()

    def find_candidate_folders(self, index: FileIndex, root: Path) -> list[Path]:
        """Return the names of the folders that may hold this role, in the root or in train/."""
        folders = [
            folder
            for folder in index.list_subfolders(root)
            if find_split_in_name(folder.name) in (None, "train")
        ]
        names = [folder.name for folder in folders]
        top_folders = [folder for folder in folders if not _is_val_or_test_of(folder.name, names)]

        train_subfolders = []
        for folder in top_folders:
            if find_split_in_name(folder.name):
                train_subfolders += index.list_subfolders(folder)

        for level in (top_folders, train_subfolders):
            matches = [
                folder
                for folder in level
                if self.pattern.search(folder.name) and index.has_images(folder)
            ]
            if matches:
                return [self._extend_name(index, folder) for folder in matches]
        return []

    def _extend_name(self, index: FileIndex, folder: Path) -> Path:
        """Return a folder's name, followed by its subfolder's if that alone holds the role's files.

        For example, the result for annotations/ may be annotations/trimaps.
        """
        subfolders = [child for child in index.list_subfolders(folder) if index.has_images(child)]
        has_single_subfolder = len(subfolders) == 1 and not index.list_folder(folder).images
        if has_single_subfolder and self.pattern.search(subfolders[0].name):
            return Path(folder.name, subfolders[0].name)
        return Path(folder.name)

    def choose_folder_name(self, folder_names: Collection[str]) -> str | None:
        """Return the folder name that means this role, or None if there is none or it is ambiguous.

        Of several names, one that all the others extend wins, such as blur beside blur_gamma.
        """
        if self.folder:
            return str(self.folder) if str(self.folder) in folder_names else None

        matches = sorted(name for name in folder_names if self.pattern.search(name))
        if not matches:
            return None
        shortest, *variants = matches
        # masks_vessel has other labels than masks, whereas masks_color only displays the same ones.
        if self.name == "mask" and not all(OTHER_FORM_WORDS.search(name) for name in variants):
            return None
        return shortest if all(name.startswith(shortest) for name in variants) else None

    def find_marker_word(self, file_names: Sequence[str]) -> str | None:
        """Return this role's word that occurs in closest to half of the file names, or None."""
        counts = Counter(word for name in file_names for word in set(WORD.findall(name)))
        words = [
            word
            for word, count in counts.items()
            if count < len(file_names) and self.pattern.search(word)
        ]
        if not words:
            return None
        return min(words, key=lambda word: (abs(2 * counts[word] - len(file_names)), word))


def find_files_by_role(
    index: FileIndex, first: PairRole, second: PairRole, needs_both: bool = False
) -> list[FilesByRole]:
    """Return the files of both roles, in groups to be matched separately, such as train and val.

    With `needs_both`, names must mark both roles, so a role is never just the remaining files.
    An error is raised if the roles cannot be told apart.
    """
    root = index.root
    if not any(role.folder and (root / role.folder).is_dir() for role in (first, second)):
        root = skip_wrapper_folders(index, root)

    first_folders, second_folders = _find_parallel_folders(index, root, first, second)
    has_train = "train" in first_folders and "train" in second_folders
    if has_train and not first_folders["train"].samefile(second_folders["train"]):
        groups = _list_parallel_folders(index, first_folders, second_folders)
    else:
        groups = _group_by_split(_separate_mixed_files(index, root, first, second, needs_both))

    suffix = second.suffix or ""
    return [
        (first_files, [(stem, path) for stem, path in second_files if stem.endswith(suffix)])
        for first_files, second_files in groups
    ]


def list_images_with_stems(index: FileIndex, folder: Path) -> FilesWithStems:
    """Return the stem and path of each image under a folder. A stem includes its subfolders."""
    return [
        (unicodedata.normalize("NFC", name.rpartition(".")[0]), folder / name)
        for name in index.find_images(folder)
    ]


def list_pairs(index: FileIndex, matches: Sequence[Match]) -> Listing:
    """List a row for each match. An unmatched file is an error only if its row is used."""
    rows = []
    for match in matches:
        first, second, *extra_files = match.files
        paths = [first or second, second, *extra_files]  # A row is named after its first file.
        rows.append([path or "" for path in paths])

    first_pair = "none"
    if rows:
        first_pair = " with ".join(to_relative_path(path, index.root) for path in rows[0] if path)
    return Listing(
        build_examples_from_files(index.root, f"pairs such as {first_pair}", rows),
        is_labelled=np.array([match.files[1] is not None for match in matches], bool),
        errors={row: [match.error] for row, match in enumerate(matches) if match.error},
    )


def _find_parallel_folders(
    index: FileIndex, root: Path, first: PairRole, second: PairRole
) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return each role's folders by split. Both are empty unless each role has one candidate."""
    second_names = [second.folder] if second.folder else second.find_candidate_folders(index, root)
    if first.folder:
        first_names = [first.folder]
    else:
        first_names = [
            name for name in first.find_candidate_folders(index, root) if name not in second_names
        ]
        # Beside a folder such as train_masks/, the images may simply be in train/.
        names_train = any("train" in str(name) for name in second_names)
        if not first_names and names_train and (root / "train").is_dir():
            first_names = [Path("train")]

    if len(first_names) != 1 or len(second_names) != 1:
        return {}, {}
    first_folders = _find_split_folders(index, root, first_names[0])
    second_folders = _find_split_folders(index, root, second_names[0])
    return first_folders, second_folders


def _find_split_folders(index: FileIndex, root: Path, name: Path) -> dict[str, Path]:
    """Return the folder with this name for each split, or nothing if train has none.

    Train's is NAME/train, NAME itself or train/NAME. Val and test are its counterparts.
    """
    direct_folder = root / name.expanduser()
    parents = [folder for folder in index.list_subfolders(root) if (folder / name).is_dir()]
    train_parent = _choose_split_folder(parents, "train")
    if direct_folder.is_dir():
        train_subfolder = _choose_split_folder(index.list_subfolders(direct_folder), "train")
        train_folder = train_subfolder or direct_folder
    elif train_parent:
        train_folder = train_parent / name
    else:
        return {}

    folders = {"train": train_folder}
    for split in ("val", "test"):
        counterpart = _find_counterpart(index, root, train_folder, split)
        if counterpart:
            folders[split] = counterpart
    return folders


def _list_parallel_folders(
    index: FileIndex, first_folders: dict[str, Path], second_folders: dict[str, Path]
) -> list[FilesByRole]:
    """Return the files of each split that has a folder for both roles, and warn of the others."""
    all_folders = first_folders | second_folders
    for split in first_folders.keys() ^ second_folders.keys():
        cause = f"not used: {split} has only this folder."
        warn(cause, kind="unused folder", where=all_folders[split])

    groups = []
    for split, first_folder in first_folders.items():
        if split in second_folders:
            first_files = list_images_with_stems(index, first_folder)
            second_files = list_images_with_stems(index, second_folders[split])
            groups.append((first_files, second_files))
    return groups


def _separate_mixed_files(
    index: FileIndex, root: Path, first: PairRole, second: PairRole, needs_both: bool
) -> FilesByRole:
    """Separate the roles by subfolder, as in scene1/blur and scene1/sharp, or else by file name.

    Raise an error that names the settings to use if the roles cannot be told apart.
    """
    files = list_images_with_stems(index, root)
    folder_names = {name for stem, _ in files for name in stem.split("/")[:-1]}
    second_name = second.choose_folder_name(folder_names)
    first_name = first.choose_folder_name(folder_names - {second_name})

    shares_folder = first.folder is not None and first.folder == second.folder
    if shares_folder:
        files = [(stem, path) for stem, path in files if f"/{first.folder}/" in str(path)]
    elif first_name and second_name:
        return _select_under_folder(files, first_name), _select_under_folder(files, second_name)

    for role in (first, second):
        if role.folder and not any(f"/{role.folder}/" in str(path) for _, path in files):
            raise UserError(f"dataset.{role.name}_dir: {root} has no images in a {role.folder}/.")

    if shares_folder or not second.folder:
        first_files, second_files = _separate_by_name(files, first, second, needs_both)
        first_parents = {path.parent for _, path in first_files}
        if any(path.parent in first_parents for _, path in second_files):
            return first_files, second_files

    raise UnclearRolesError(_describe_unclear_roles(root, folder_names, first, second))


def _describe_unclear_roles(
    root: Path, folder_names: set[str], first: PairRole, second: PairRole
) -> str:
    """Return the message that asks which folders hold which role, listing top-level ones first."""
    if not folder_names:
        return (
            f"{root} has no {second.name}s beside its {first.name}s. Put each in a folder of their "
            f"own or, if their names tell them apart, set dataset.{second.name}_suffix."
        )
    ordered_names = sorted(folder_names, key=lambda name: (not (root / name).is_dir(), name))
    message = (
        f"{root} has the folders {format_list(ordered_names, 20)}. Which are the "
        f"{first.name}s, and which the {second.name}s? Set dataset.{first.name}_dir and "
        f"dataset.{second.name}_dir or, if they share a folder, dataset.{second.name}_suffix."
    )
    if first.name == "image":
        message += " With a folder for each band, list them: dataset.image_dir=[RED,GREEN,...]."
    return message


def _select_under_folder(files: FilesWithStems, folder_name: str) -> FilesWithStems:
    """Return the files below any folder with this name, and remove that folder from their stems."""
    marker = f"/{folder_name}/"
    return [
        (f"/{stem}".replace(marker, "/", 1).removeprefix("/"), path)
        for stem, path in files
        if marker in f"/{stem}"
    ]


def _separate_by_name(
    files: FilesWithStems, first: PairRole, second: PairRole, needs_both: bool
) -> FilesByRole:
    """Separate the roles by a suffix, by a word in the file names, or by the extension.

    If each role has its own word, as in 1_input and 1_target, it becomes * so that the stems match.
    """
    if second.suffix:
        files = _drop_other_suffixes(files, second.suffix)
    names = [stem.rpartition("/")[2] for stem, _ in files]
    first_word = first.find_marker_word(names)
    second_word = second.find_marker_word(names)
    has_both_words = first_word is not None and second_word is not None

    if second.suffix:
        is_second = [name.endswith(second.suffix) for name in names]
    elif needs_both and not has_both_words:
        return [], []
    elif second_word:
        is_second = [second_word in WORD.findall(name) for name in names]
    elif second.extensions and _are_most_stems_repeated(files):
        present_extensions = {path.suffix.lower() for _, path in files}
        extension = next((item for item in second.extensions if item in present_extensions), None)
        is_second = [path.suffix.lower() == extension for _, path in files]
    elif first_word:
        is_second = [first_word not in WORD.findall(name) for name in names]
    else:
        is_second = [False] * len(names)

    first_files: list[tuple[str, Path]] = []
    second_files: list[tuple[str, Path]] = []
    for (stem, path), name, is_second_role in zip(files, names, is_second, strict=True):
        matching_stem = stem
        if has_both_words and not second.suffix:
            word = second_word if is_second_role else first_word
            neutral_name = re.sub(f"(?<![A-Za-z]){word}(?![A-Za-z])", "*", name)
            matching_stem = stem.removesuffix(name) + neutral_name
        role_files = second_files if is_second_role else first_files
        role_files.append((matching_stem, path))
    return first_files, second_files


def _are_most_stems_repeated(files: FilesWithStems) -> bool:
    """Return whether most files share their stem with another, as a.jpg does with a.png."""
    stem_count = len({stem for stem, _ in files})
    return 2 * stem_count <= len(files) * 1.2


def _drop_other_suffixes(files: FilesWithStems, suffix: str) -> FilesWithStems:
    """Return the files without an image's other kinds of mask, such as a_edges beside a_things."""
    stems = {stem for stem, _ in files}
    image_stems = {stem for stem in stems if stem + suffix in stems}

    def is_other_kind(stem: str) -> bool:
        """Return whether a file belongs to an image but has another suffix than the masks."""
        if stem in image_stems or stem.removesuffix(suffix) in image_stems:
            return False
        separators = re.finditer("[_ .-]", stem)
        return any(stem[: separator.start()] in image_stems for separator in separators)

    return [(stem, path) for stem, path in files if not is_other_kind(stem)]


def _group_by_split(files_by_role: FilesByRole) -> list[FilesByRole]:
    """Group both roles' files by their folders' split, as each split may name files differently."""
    folders = {stem.rpartition("/")[0] for files in files_by_role for stem, _ in files}
    split_by_folder = detect_folder_splits(folders)

    groups: dict[str | None, list[list[tuple[str, Path]]]] = defaultdict(lambda: [[], []])
    for role_index, files in enumerate(files_by_role):
        for stem, path in files:
            split = split_by_folder[stem.rpartition("/")[0]]
            groups[split][role_index].append((stem, path))
    return [(first_files, second_files) for first_files, second_files in groups.values()]


def _choose_split_folder(folders: Sequence[Path], split: str) -> Path | None:
    """Return the folder whose name best matches a split, or None. Warn of other matches."""
    names = {folder: folder.name for folder in folders if find_split_in_name(folder.name) == split}
    best_folder = next(iter(choose_path_for_split(names, split, "Rename or move one.")), None)
    for folder in sorted(names):
        if folder != best_folder:
            warn(f"not used: {split} is {best_folder}.", kind="unused folder", where=folder)
    return best_folder


def _find_counterpart(index: FileIndex, root: Path, train_folder: Path, split: str) -> Path | None:
    """Return val's or test's version of a train folder, such as val/masks for train/masks.

    Return None if there is no such folder with images.
    """
    if not train_folder.is_relative_to(root) or train_folder == root:
        return None
    parts = train_folder.relative_to(root).parts
    # If train is masks/, val may be val/masks.
    if not any("train" in part.lower() for part in parts):
        parts = ("train", *parts)

    folder = root
    for depth, part in enumerate(parts, 1):
        subfolders = index.list_subfolders(folder)
        if parse_split_name(part) and (depth < len(parts) or folder != root):
            # Any name for the split will do, because val2017 may go with train.
            counterpart = _choose_split_folder(subfolders, split)
        else:
            matches = [child for child in subfolders if are_counterparts(child.name, part, split)]
            counterpart = matches[0] if matches else None
        folder = counterpart or folder / part

    is_still_train = folder == train_folder or folder.relative_to(root).parts[0] == "train"
    if is_still_train or not index.has_images(folder):
        return None
    return folder


def _is_val_or_test_of(name: str, train_names: list[str]) -> bool:
    """Return whether a folder name is val's or test's version of any of these, as valannot is."""
    return any(
        are_counterparts(name, train_name, split)
        for train_name in train_names
        for split in ("val", "test")
    )
