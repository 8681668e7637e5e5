"""Two folders whose files belong together, such as images and masks, matched by stem."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pipelines.core import DataError, UserError, report, warn
from pipelines.core.names import SPLIT_WORD, split_in, split_named, words_of
from pipelines.datasets.examples import Examples, of_files, relative
from pipelines.io.folders import find_images, has_images, subfolders

Pair = tuple[Path, Path]
SUFFIX_START = re.compile(r"[_ .-]|x\d$")


@dataclass(frozen=True)
class Half:
    """One of the two folders: its setting, what the user gave, and its usual names."""

    key: str
    given: Path | None
    usual: re.Pattern[str]

    def candidates(self, root: Path) -> list[Path]:
        """Their names, which may lie in the root or in its train/."""
        tops = [each for each in subfolders(root) if split_in(each.name) in (None, "train")]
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
        folder = root / name.expanduser()
        if not folder.is_dir():
            found = _in_splits(root, name)
        elif "train" not in (found := {split_in(f.name): f for f in subfolders(folder)}):
            found |= _in_splits(root, name)
            found = {k: v for k, v in found.items() if v.parent != folder} | {"train": folder}
            # The word may be in the folder's own name, or in that of one further up.
            for own in (each for each in (folder, *folder.parents) if root in each.parents):
                for twin in subfolders(own.parent) if split_in(own.name) == "train" else ():
                    is_twin = _unsplit(twin.name) == _unsplit(own.name) and twin != own
                    if is_twin and (place := twin / folder.relative_to(own)).is_dir():
                        found[split_in(twin.name)] = place
        if "train" not in found:
            raise UserError(f"dataset.{self.key}: there is no {folder}, nor train/{name}.")
        return {split: path for split, path in found.items() if split}


def two_folders(root: Path, first: Half, second: Half) -> dict[str, Pair]:
    seconds = [second.given] if second.given else second.candidates(root)
    firsts = [first.given] if first.given else first.candidates(root)
    if not first.given:
        firsts = [name for name in firsts if name not in seconds]
        if not firsts and (root / "train").is_dir() and any(split_in(str(s)) for s in seconds):
            firsts = [Path("train")]
    for side, names in ((first, firsts), (second, seconds)):
        if len(names) != 1:
            there = ", ".join(map(str, names or [each.name for each in subfolders(root)][:20]))
            raise UserError(f"{root} has the folders {there or '(none)'}. Set dataset.{side.key}.")
    ours, theirs = first.folders(root, firsts[0]), second.folders(root, seconds[0])
    if ours["train"].samefile(theirs["train"]):
        raise UserError(f"dataset.{first.key} and {second.key} are one folder. Move them apart.")
    for split, folder in ((k, (ours | theirs)[k]) for k in ours.keys() ^ theirs.keys()):
        warn(f"not used: {split} has only this folder.", kind="unused folder", where=folder)
    return {split: (ours[split], theirs[split]) for split in ours if split in theirs}


def files_in(folder: Path) -> list[tuple[str, Path]]:
    """Each image's path in the folder without its extension, and the image."""
    names = find_images(folder)
    return [(unicodedata.normalize("NFC", n.rpartition(".")[0]), folder / n) for n in names]


def matched(first: Sequence[tuple[str, Path]], second: Sequence[tuple[str, Path]]) -> list[Pair]:
    """Either side's stems may end in a suffix that most of them share, such as _mask or x2."""
    sides = (first, second)

    def stems(side: int, suffix: str) -> list[str]:
        return [stem.removesuffix(suffix) for stem, _ in sides[side]]

    suffixes = max(
        product(_usual_suffixes(first), _usual_suffixes(second)),
        key=lambda pair: len(set(stems(0, pair[0])) & set(stems(1, pair[1]))),
    )
    keyed: list[dict[str, Path]] = [{}, {}]
    for side, found in enumerate(keyed):
        for stem, (_, path) in zip(stems(side, suffixes[side]), sides[side], strict=True):
            if found.setdefault(stem, path) != path:
                cause = f"{found[stem].name} has the same stem. Remove one."
                report(DataError(cause, kind="unmatched file", where=path))
    for side, other in ((0, 1), (1, 0)):
        for stem in (stem for stem in keyed[side] if stem not in keyed[other]):
            cause = f"it has no partner named {stem}{suffixes[other]}. Add that, or remove this."
            report(DataError(cause, kind="unmatched file", where=keyed[side][stem]))
    return [(path, keyed[1][stem]) for stem, path in keyed[0].items() if stem in keyed[1]]


def of_pairs(root: Path, pairs: Mapping[str, Sequence[Pair]]) -> Examples:
    firsts = (" with ".join(relative(p, root) for p in own[0]) for own in pairs.values() if own)
    return of_files(root, f"pairs such as {'; '.join(firsts)}", pairs)


def _in_splits(root: Path, name: Path) -> dict[str | None, Path]:
    return {split_in(f.name): f / name for f in subfolders(root) if (f / name).is_dir()}


def _unsplit(name: str) -> str:
    return "" if split_named(name) else SPLIT_WORD.sub("", words_of(name))


def _usual_suffixes(files: Sequence[tuple[str, Path]]) -> list[str]:
    """Shortest first, from none."""
    names = [stem.rpartition("/")[2] for stem, _ in files]
    counts = Counter(name[m.start() :] for name in names for m in SUFFIX_START.finditer(name, 1))
    return ["", *sorted((s for s, count in counts.items() if 2 * count >= len(names)), key=len)]
