"""Finding the two sides of pairs, such as images and masks: by their folders or their names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines.core import UserError, warn
from pipelines.core.names import SPLIT_WORD, closest_named, some, split_in, split_named, words_of
from pipelines.datasets.examples import Examples, of_files, relative
from pipelines.datasets.layouts.class_folders import unwrapped
from pipelines.datasets.layouts.matching import Files
from pipelines.io.folders import find_images, has_images, subfolders

WORD = re.compile("[A-Za-z]+")
Sides = tuple[Files, Files]


@dataclass(frozen=True)
class Half:
    """One side: how its settings begin, its usual names, and what the user gave."""

    key: str
    usual: re.Pattern[str]
    given: Path | None = None
    suffix: str | None = None
    endings: Sequence[str] = ()  # which tell it from a file of the same stem, likeliest first

    def candidates(self, root: Path) -> list[Path]:
        """Their names, which may lie in the root or in its train/."""
        tops = [each for each in subfolders(root) if split_in(each.name) in (None, "train")]
        tops = [
            each
            for each in tops
            if not any(_is_twin(each.name, k.name, "val", "test") for k in tops)
        ]
        inner = [each for top in tops if split_in(top.name) for each in subfolders(top)]
        for level in (tops, inner):
            if found := [f for f in level if self.usual.search(f.name) and has_images(f)]:
                return [Path(each.name, self._inner(each)) for each in found]
        return []

    def _inner(self, folder: Path) -> str:
        """Such as annotations/trimaps."""
        inner = list(filter(has_images, subfolders(folder)))
        is_only = len(inner) == 1 and len(find_images(inner[0])) == len(find_images(folder))
        return inner[0].name if is_only and self.usual.search(inner[0].name) else ""

    def folders(self, root: Path, name: Path) -> dict[str, Path]:
        """By split: NAME/train, train/NAME, or a NAME that holds the word train."""
        inner = root / name.expanduser()
        outer = _chosen([each for each in subfolders(root) if (each / name).is_dir()], "train")
        if not inner.is_dir() and not outer:
            return {}
        train = (_chosen(subfolders(inner), "train") or inner) if inner.is_dir() else outer / name
        others = ((split, _twin(root, train, split)) for split in ("val", "test"))
        return {"train": train} | {split: folder for split, folder in others if folder}

    def among(self, folders: Collection[str]) -> str | None:
        """Of blur and blur_gamma, the first."""
        if self.given:
            return str(self.given) if str(self.given) in folders else None
        names = sorted(filter(self.usual.search, folders))
        return names[0] if names and all(name.startswith(names[0]) for name in names) else None

    def word_in(self, names: Sequence[str]) -> str | None:
        """The usual one that comes nearest to marking half of the files."""
        counts = Counter(word for name in names for word in set(WORD.findall(name)))
        words = (k for k, count in counts.items() if count < len(names) and self.usual.search(k))
        return min(words, key=lambda word: (abs(2 * counts[word] - len(names)), word), default=None)


def sides_in(root: Path, first: Half, second: Half, needs_both: bool = False) -> dict[str, Sides]:
    """By split. With `needs_both`, a side is never just the files that are left over."""
    if not any(half.given and (root / half.given).is_dir() for half in (first, second)):
        root = unwrapped(root)
    ours, theirs = _folders(root, first, second)
    if "train" in ours.keys() & theirs.keys() and not ours["train"].samefile(theirs["train"]):
        for split, folder in ((k, (ours | theirs)[k]) for k in ours.keys() ^ theirs.keys()):
            warn(f"not used: {split} has only this folder.", kind="unused folder", where=folder)
        found = {k: (files_in(ours[k]), files_in(theirs[k])) for k in ours if k in theirs}
    else:
        found = _by_split(_mingled(root, first, second, needs_both))
    suffix = second.suffix or ""
    return {k: (a, [each for each in b if each[0].endswith(suffix)]) for k, (a, b) in found.items()}


def files_in(folder: Path) -> Files:
    """Each image's path in the folder without its extension, and the image."""
    names = find_images(folder)
    return [(unicodedata.normalize("NFC", n.rpartition(".")[0]), folder / n) for n in names]


def of_pairs(root: Path, pairs: Mapping[str, Sequence[Sequence[Path]]]) -> Examples:
    firsts = (" with ".join(relative(p, root) for p in own[0]) for own in pairs.values() if own)
    return of_files(root, f"pairs such as {'; '.join(firsts)}", pairs)


def _folders(root: Path, first: Half, second: Half) -> tuple[dict[str, Path], dict[str, Path]]:
    seconds = [second.given] if second.given else second.candidates(root)
    firsts = [first.given] if first.given else first.candidates(root)
    if not first.given:
        firsts = [name for name in firsts if name not in seconds]
        if not firsts and (root / "train").is_dir() and any("train" in str(s) for s in seconds):
            firsts = [Path("train")]
    if len(firsts) != 1 or len(seconds) != 1:
        return {}, {}
    return first.folders(root, firsts[0]), second.folders(root, seconds[0])


def _mingled(root: Path, first: Half, second: Half, needs_both: bool) -> Sides:
    """Where the sides lie in each scene's folder, or side by side."""
    files = files_in(root)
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


def _by_split(sides: Sides) -> dict[str, Sides]:
    """By the first folder on each path that names one. The rest are train, if none is."""
    found: dict[str | None, tuple[Any, Any]] = defaultdict(lambda: ([], []))
    for side, files in enumerate(sides):
        for stem, path in files:
            split = next(filter(None, map(split_in, stem.split("/")[:-1])), None)
            found[split][side].append((stem, path))
    if "train" not in found:
        found["train"] = found.pop(None if None in found else next(iter(found)))
    kept = {k: v for k, v in found.items() if k == "train" or (k and all(v))}
    for split in found.keys() - kept.keys():
        cause = f"{split} has only one side" if split else "it is neither train, val nor test"
        folder = max(found[split], key=len)[0][1].parent
        warn(f"not used: {cause}.", kind="unused folder", where=folder)
    return {str(split): kept[split] for split in ("train", "val", "test") if split in kept}


def _chosen(folders: Sequence[Path], split: str) -> Any:
    """The one that has this split's name, if any has."""
    own = {each: each.name for each in folders if split_in(each.name) == split}
    chosen = next(iter(closest_named(own, split, "Rename or move one.")), None)
    for folder in sorted(own.keys() - {chosen}):
        warn(f"not used: {split} is {chosen}.", kind="unused folder", where=folder)
    return chosen


def _twin(root: Path, train: Path, split: str) -> Path | None:
    """Train's path, with the split's word wherever it has that of train."""
    place, parts = root, train.relative_to(root).parts if train.is_relative_to(root) else ()
    if not any("train" in part.lower() for part in parts):
        parts = ("train", *parts) if parts else ()
    for at, part in enumerate(parts, 1):
        beside = subfolders(place) if place.is_dir() else []
        twins = [each for each in beside if _is_twin(each.name, part, split)]
        if split_named(part) and (at < len(parts) or place != root):  # val2017 may go with train
            twins = [_chosen(beside, split)]
        place = twins[0] if twins and twins[0] else place / part
    has_moved = parts and place != train and place.relative_to(root).parts[0] != "train"
    return place if has_moved and place.is_dir() and has_images(place) else None


def _is_twin(name: str, train: str, *splits: str) -> bool:
    """As val_masks is of train_masks, and valannot of trainannot."""
    if split_in(train) == "train":
        return split_in(name) in splits and without_split(name) == without_split(train)
    return "train" in train and name in (train.replace("train", split) for split in splits)


def without_split(name: str) -> str:
    return "" if split_named(name) else SPLIT_WORD.sub("", words_of(name))
