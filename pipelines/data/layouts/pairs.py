"""Finding the two sides of pairs, such as images and masks: by their folders or their names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import UserError, warn
from pipelines.core.names import closest_named, some, split_in, split_named
from pipelines.data.examples import from_files, relative
from pipelines.data.index import FileIndex
from pipelines.data.layouts.class_folders import unwrap
from pipelines.data.layouts.matching import Files, Match
from pipelines.data.splits.folders import are_counterparts, splits_by_folder
from pipelines.data.splits.stated import Listing

WORD = re.compile("[A-Za-z]+")
# Words for a folder that has the same masks in another form.
OTHER_FORM = re.compile(r"colou?r|rgb|vis|viz|overlay|preview|png|npy|tif|raw|aug", re.I)
Sides = tuple[Files, Files]


@dataclass(frozen=True)
class Half:
    """One side: how its settings begin, its usual names, and what the user gave."""

    key: str
    usual: re.Pattern[str]
    given: Path | None = None
    suffix: str | None = None
    endings: Sequence[str] = ()  # which tell it from a file of the same stem, likeliest first

    def candidates(self, index: FileIndex, root: Path) -> list[Path]:
        """Return the names of the folders that could be this side, in the root or its train/."""
        tops = [top for top in index.subfolders(root) if split_in(top.name) in (None, "train")]
        names = [top.name for top in tops]
        tops = [top for top in tops if not _is_counterpart_of_any(top.name, names)]
        inner = [folder for top in tops if split_in(top.name) for folder in index.subfolders(top)]
        for level in (tops, inner):
            if usual := [f for f in level if self.usual.search(f.name) and index.has_images(f)]:
                return [Path(folder.name, self._inner(index, folder)) for folder in usual]
        return []

    def _inner(self, index: FileIndex, folder: Path) -> str:
        """Return the one folder in which all its images lie, as in annotations/trimaps, or ""."""
        inner = list(filter(index.has_images, index.subfolders(folder)))
        is_only = len(inner) == 1 and not index.contents(folder).images
        return inner[0].name if is_only and self.usual.search(inner[0].name) else ""

    def folders(self, index: FileIndex, root: Path, name: Path) -> dict[str, Path]:
        """Return this side's folder for train, and its counterparts such as val/NAME.

        Train's is NAME/train, train/NAME, or NAME itself.
        """
        inner = root / name.expanduser()
        outer = _chosen([top for top in index.subfolders(root) if (top / name).is_dir()], "train")
        if not inner.is_dir() and not outer:
            return {}
        train = outer / name if not inner.is_dir() else _chosen(index.subfolders(inner), "train")
        folders = {"train": train or inner}
        for split in ("val", "test"):
            if counterpart := _find_counterpart(index, root, folders["train"], split):
                folders[split] = counterpart
        return folders

    def among(self, folders: Collection[str]) -> str | None:
        """Of blur and blur_gamma, the first."""
        if self.given:
            return str(self.given) if str(self.given) in folders else None
        names = sorted(filter(self.usual.search, folders))
        # masks_vessel has other labels than masks, while masks_color only shows them.
        if self.key == "mask" and not all(map(OTHER_FORM.search, names[1:])):
            return None
        return names[0] if names and all(name.startswith(names[0]) for name in names) else None

    def word_in(self, names: Sequence[str]) -> str | None:
        """The usual one that comes nearest to marking half of the files."""
        counts = Counter(word for name in names for word in set(WORD.findall(name)))
        words = (k for k, count in counts.items() if count < len(names) and self.usual.search(k))
        return min(words, key=lambda word: (abs(2 * counts[word] - len(names)), word), default=None)


def find_sides(
    index: FileIndex, first: Half, second: Half, needs_both: bool = False
) -> list[Sides]:
    """Return the files of both sides, in groups that are matched apart, such as train's and val's.

    With `needs_both`, a side is never just the files that are left over.
    """
    root = index.root
    if not any(half.given and (root / half.given).is_dir() for half in (first, second)):
        root = unwrap(index, root)
    ours, theirs = _folders(index, root, first, second)
    if "train" in ours.keys() & theirs.keys() and not ours["train"].samefile(theirs["train"]):
        for split in ours.keys() ^ theirs.keys():
            cause = f"not used: {split} has only this folder."
            warn(cause, kind="unused folder", where=(ours | theirs)[split])
        keys = [split for split in ours if split in theirs]
        groups = [(files_in(index, ours[key]), files_in(index, theirs[key])) for key in keys]
    else:
        groups = _group_by_folder(_mingled(index, root, first, second, needs_both))
    suffix = second.suffix or ""
    return [(a, [file for file in b if file[0].endswith(suffix)]) for a, b in groups]


def files_in(index: FileIndex, folder: Path) -> Files:
    """Return each image's path in the folder without its extension, and the image."""
    names = index.images_under(folder)
    return [(unicodedata.normalize("NFC", n.rpartition(".")[0]), folder / n) for n in names]


def list_pairs(index: FileIndex, matches: Sequence[Match]) -> Listing:
    """Return a row for each match. A file with no partner is an error only if its row is used."""
    root, rows = index.root, []
    for match in matches:
        first, second, *others = match.files
        rows.append([first or second or "", second or "", *(path or "" for path in others)])
    shown = " with ".join(relative(path, root) for path in rows[0] if path) if rows else "none"
    return Listing(
        from_files(root, f"pairs such as {shown}", rows),
        is_labelled=np.array([match.files[1] is not None for match in matches], bool),
        errors={row: [match.error] for row, match in enumerate(matches) if match.error},
    )


def _folders(
    index: FileIndex, root: Path, first: Half, second: Half
) -> tuple[dict[str, Path], dict[str, Path]]:
    seconds = [second.given] if second.given else second.candidates(index, root)
    firsts = [first.given] if first.given else first.candidates(index, root)
    if not first.given:
        firsts = [name for name in firsts if name not in seconds]
        if not firsts and (root / "train").is_dir() and any("train" in str(s) for s in seconds):
            firsts = [Path("train")]
    if len(firsts) != 1 or len(seconds) != 1:
        return {}, {}
    return first.folders(index, root, firsts[0]), second.folders(index, root, seconds[0])


def _mingled(index: FileIndex, root: Path, first: Half, second: Half, needs_both: bool) -> Sides:
    """Where the sides lie in each scene's folder, or side by side."""
    files = files_in(index, root)
    folders = {name for stem, _ in files for name in stem.split("/")[:-1]}
    theirs = second.among(folders)
    ours = first.among(folders - {theirs})
    if is_shared := bool(first.given) and first.given == second.given:
        files = [each for each in files if f"/{first.given}/" in str(each[1])]
    elif ours and theirs:
        return under(files, ours), under(files, theirs)
    for half in (half for half in (first, second) if half.given):
        if not any(f"/{half.given}/" in str(path) for _, path in files):
            raise UserError(f"dataset.{half.key}_dir: {root} has no images in a {half.given}/.")
    sides = (
        _by_name(files, first, second, needs_both) if is_shared or not second.given else ([], [])
    )
    if set.intersection(*({path.parent for _, path in side} for side in sides)):
        return sides
    there = some(sorted(folders, key=lambda name: (not (root / name).is_dir(), name)), 20)
    raise UserError(
        f"{root} has the folders {there or '(none)'}. Which are the {first.key}s, and which the "
        f"{second.key}s? Set dataset.{first.key}_dir and dataset.{second.key}_dir or, if they "
        f"share a folder, dataset.{second.key}_suffix."
        + " With a folder for each band, list them: dataset.image_dir=[RED,GREEN,...]."
        * (first.key == "image")
    )


def under(files: Files, folder: str) -> Files:
    inside = ((f"/{stem}", path) for stem, path in files if f"/{folder}/" in f"/{stem}")
    return [(stem.replace(f"/{folder}/", "/", 1)[1:], path) for stem, path in inside]


def _by_name(files: Files, first: Half, second: Half, needs_both: bool) -> Sides:
    if second.suffix:  # what else begins with an image's stem is another kind of its mask
        stems = {stem for stem, _ in files}
        whole = {stem for stem in stems if stem + second.suffix in stems}

        def is_other_kind(stem: str) -> bool:
            starts = (stem[: found.start()] for found in re.finditer("[_ .-]", stem))
            is_used = stem in whole or stem.removesuffix(str(second.suffix)) in whole
            return not is_used and not whole.isdisjoint(starts)

        files = [each for each in files if not is_other_kind(each[0])]
    names = [stem.rpartition("/")[2] for stem, _ in files]
    ours, theirs = first.word_in(names), second.word_in(names)
    if second.suffix:
        is_second = [name.endswith(second.suffix) for name in names]
    elif needs_both and not (ours and theirs):
        return [], []
    elif theirs:
        is_second = [theirs in WORD.findall(name) for name in names]
    elif second.endings and 2 * len({stem for stem, _ in files}) <= len(files) * 1.2:
        there = {path.suffix.lower() for _, path in files}
        ending = next(filter(there.__contains__, second.endings), None)
        is_second = [path.suffix.lower() == ending for _, path in files]
    else:
        is_second = [bool(ours) and ours not in WORD.findall(name) for name in names]
    sides: list[list[tuple[str, Path]]] = [[], []]
    for (stem, path), name, side in zip(files, names, is_second, strict=True):
        word = (ours, theirs)[side] if ours and theirs and not second.suffix else None
        unmarked = re.sub(f"(?<![A-Za-z]){word}(?![A-Za-z])", "*", name) if word else name
        sides[side].append((stem.removesuffix(name) + unmarked, path))
    return sides[0], sides[1]


def _group_by_folder(sides: Sides) -> list[Sides]:
    """Group the files by the split of their folders, since each may name its files otherwise."""
    folders = {stem.rpartition("/")[0] for files in sides for stem, _ in files}
    splits = splits_by_folder(folders)
    groups: dict[str | None, tuple[Any, Any]] = defaultdict(lambda: ([], []))
    for side, files in enumerate(sides):
        for stem, path in files:
            groups[splits[stem.rpartition("/")[0]]][side].append((stem, path))
    return list(groups.values())


def _chosen(folders: Sequence[Path], split: str) -> Any:
    """The one that has this split's name, if any has."""
    own = {each: each.name for each in folders if split_in(each.name) == split}
    chosen = next(iter(closest_named(own, split, "Rename or move one.")), None)
    for folder in sorted(own.keys() - {chosen}):
        warn(f"not used: {split} is {chosen}.", kind="unused folder", where=folder)
    return chosen


def _find_counterpart(index: FileIndex, root: Path, train: Path, split: str) -> Path | None:
    """Return train's path with the split's word wherever it has that of train, if that exists."""
    place, parts = root, train.relative_to(root).parts if train.is_relative_to(root) else ()
    if parts and not any("train" in part.lower() for part in parts):
        parts = ("train", *parts)
    for depth, part in enumerate(parts, 1):
        beside = index.subfolders(place)
        matches = [folder for folder in beside if are_counterparts(folder.name, part, split)]
        if split_named(part) and (depth < len(parts) or place != root):  # val2017 may go with train
            matches = [_chosen(beside, split)]
        place = matches[0] if matches and matches[0] else place / part
    has_moved = parts and place != train and place.relative_to(root).parts[0] != "train"
    return place if has_moved and index.has_images(place) else None


def _is_counterpart_of_any(name: str, others: list[str]) -> bool:
    splits = ("val", "test")
    return any(are_counterparts(name, other, split) for other in others for split in splits)
