"""Which column of a table names the images, and where they lie."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from pipelines.core import UserError, report
from pipelines.core.names import split_in
from pipelines.datasets.layouts.rows import Rows
from pipelines.io.folders import EXTENSIONS, as_on_disk, subfolders

USUAL_NAME = re.compile(
    r"(image|img|file|photo|picture|f|)[ _-]?(path|name|id|file|filename|)s?", re.I
)
WITH_CLASS = re.compile(rf"(?i).*(?:{'|'.join(map(re.escape, EXTENSIONS))})_([^/.]+)")
CELLS_TRIED = 20
MOST_FOLDERS_TRIED = 50


class Finder:
    """From a cell to a file. An id without an extension is looked up in its folder's listing."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._stems = cache(_by_stem)

    def readings(self, folder: str | Path, cell: str) -> Sequence[str]:
        """Relative to the folder. The file need not exist."""
        cell = cell.replace("\\", "/").removeprefix(self.prefix).removeprefix("./")
        if "." in cell and cell.lower().endswith(EXTENSIONS):
            if cell.isascii():
                return (cell,)
            return (as_on_disk(os.path.join(folder, cell)).removeprefix(f"{folder}/"),)
        inner, slash, stem = cell.rpartition("/")
        ending, others = self._stems(folder, inner)
        names = others and others.get(unicodedata.normalize("NFC", stem))
        if not names and class_in(cell) and not os.path.lexists(f"{folder}/{cell}{ending}"):
            return self.readings(folder, cell.removesuffix(f"_{class_in(cell)}"))
        return [inner + slash + name for name in names] if names else (cell + ending,)

    def share_found(self, folder: Path, cells: Sequence[str]) -> float:
        files = (as_on_disk(os.path.join(folder, self.readings(folder, c)[0])) for c in cells if c)
        return sum(os.path.lexists(f) and not os.path.isdir(f) for f in files) / max(len(cells), 1)

    def paths(
        self, rows: Rows, column: str, chosen: np.ndarray, folder: Path, root: Path
    ) -> np.ndarray:
        """As image_folder would name them: relative to the root, where they lie in it."""
        base, place = f"{folder}/".removeprefix(f"{root}/"), str(folder)
        endings: dict[str, str] = {}  # of the folders in which an id needs only that

        def path(row: int, cell: str) -> str:
            inner, _, stem = cell.rpartition("/")
            is_id = stem and "." not in stem and "\\" not in stem
            if is_id and inner in endings:
                return f"{base}{cell}{endings[inner]}"
            found, *others = self.readings(place, cell)
            if is_id and found.startswith(cell) and cell[0] != "/":
                ending, exceptions = self._stems(place, inner)
                endings.update({} if exceptions else {inner: ending})
            if others or not cell:
                cause = f"{cell} could be {' or '.join([found, *others])}."
                report(rows.fault(row, cause if cell else f"{column} is empty."))
            return found if found[:1] == "/" else base + found

        return np.fromiter(map(path, chosen.data, rows.column(column)[chosen]), object, len(chosen))


def class_in(cell: str) -> str:
    """Competitions write a mask's image and class as one id, such as a.jpg_1."""
    return found[1] if (found := WITH_CLASS.fullmatch(cell)) else ""


def sample(rows: Rows, column: str, chosen: np.ndarray) -> list[str]:
    return list(rows.column(column)[chosen[:: max(1, len(chosen) // CELLS_TRIED)]])


def folders_in(root: Path) -> list[Path]:
    """The root, and the few folders in it and in those."""
    found, level = [root], [root]
    for _ in range(2):
        level = [inner for folder in level if folder.is_dir() for inner in subfolders(folder)]
        if len(level) > MOST_FOLDERS_TRIED:
            break
        found += level
    return found


def image_column(
    rows: Rows,
    candidates: list[str],
    folders: list[Path],
    finder: Finder,
    mend: str = "Set dataset.image_column.",
) -> str:
    first = np.arange(rows.counts[0])
    cells = {name: sample(rows, name, first) for name in candidates}

    def names_files(name: str) -> bool:
        is_varied = 2 * len(set(cells[name])) > len(cells[name])  # unlike classes called 0 and 1
        return is_varied and any(finder.share_found(each, cells[name]) >= 0.5 for each in folders)

    clues = (
        rows.tables[0].embedded.__contains__,
        lambda name: any(cell.lower().endswith(EXTENSIONS) for cell in cells[name]),
        names_files,
        USUAL_NAME.fullmatch,
    )
    left = list(candidates)
    for clue in clues:
        if len(matching := list(filter(clue, left))) == 1:
            return matching[0]
        left = matching or left
    raise UserError(f"{rows.listing} Which names the images? {mend}")


def image_folder(
    cells: list[str], split: str, folders: list[Path], finder: Finder, key: str = "image_root"
) -> Path:
    if len(folders) == 1 or finder.share_found(folders[0], cells) >= 0.5:
        return folders[0]
    found = [folder for folder in folders if finder.share_found(folder, cells) >= 0.5]
    own = [each for each in found if split in map(split_in, each.relative_to(folders[0]).parts)]
    if len(own or found) == 1:
        return (own or found)[0]
    places = " and in ".join(map(str, own or found))
    told = f"in {places}" if found else f"not in {folders[0]} or a folder in it"
    raise UserError(f"The {split} images, such as {cells[0]}, are {told}. Set dataset.{key}.")


def _by_stem(folder: str | Path, inner: str) -> tuple[str, dict[str, list[str]]]:
    """The images' usual ending, and the names that it does not explain. Most need no memory."""
    place = as_on_disk(os.path.join(folder, inner))
    names = os.listdir(place) if os.path.isdir(place) else []
    endings = Counter(name[name.rfind(".") :] for name in names[:100])
    usual = next((each for each, _ in endings.most_common() if each.lower() in EXTENSIONS), "")
    odd = [name for name in names if not (usual and name.endswith(usual) and name.isascii())]
    others, listed = defaultdict[str, list[str]](list), set(names if odd else ())
    for name in (name for name in odd if name.lower().endswith(EXTENSIONS)):
        others[unicodedata.normalize("NFC", name.rpartition(".")[0])].append(name)
    for stem, own in others.items():
        own += [stem + usual] * bool(usual and stem.isascii() and stem + usual in listed)
    bare = {n: [n] for n in odd if not n.lower().endswith(EXTENSIONS) and n + usual not in listed}
    return usual, bare | {stem: sorted(own) for stem, own in others.items()}
