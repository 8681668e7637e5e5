"""Datasets whose examples are the lines of list files."""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from pipelines.core import DataError, UserError, report
from pipelines.core.names import SPLITS, closest_named, some, split_named
from pipelines.datasets.base import Dataset
from pipelines.datasets.examples import Examples, relative, texts
from pipelines.datasets.layouts.rows import Rows
from pipelines.io.cells import Syntax
from pipelines.io.folders import as_on_disk, entries, one_level_down
from pipelines.io.text import MAX_LINE_LENGTH

Lists = str | list[str] | None
NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class Listed(Dataset):
    """What lists and tables share. conf/dataset/_lists.yaml explains the options."""

    train_list: Lists = None
    val_list: Lists = None
    test_list: Lists = None
    image_root: Any = None
    strip_prefix: str | None = None
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    max_line_length: PositiveInt = MAX_LINE_LENGTH

    @property
    def syntax(self) -> Syntax:
        return Syntax(delimiter=NAMED_DELIMITERS.get(self.delimiter or "", self.delimiter))

    @property
    def prefix(self) -> str:
        return self.strip_prefix.replace("\\", "/").rstrip("/") + "/" if self.strip_prefix else ""

    def named_lists(self, root: Path, split: str) -> list[Path] | None:
        if (given := getattr(self, f"{split}_list")) is None:
            return None
        found: list[Path] = []
        for name in [given] if isinstance(given, str) else given:
            path = root / Path(name).expanduser()
            pattern = glob.escape(str(path)).replace("[*]", "*")
            matches = sorted(glob.glob(pattern, recursive=True)) if "*" in name else []
            found += list(map(Path, matches)) or [path]
        return found


@dataclass(frozen=True, kw_only=True)
class ListDataset(Listed):
    list_endings: ClassVar[tuple[str, ...]] = (".txt",)  # after a split's name

    image_root: Path | None = None

    def lists_in(self, root: Path) -> dict[str, list[Path]]:
        named = {split: self.named_lists(root, split) for split in SPLITS}
        taken = named["train"] or []
        found = {k: self._usual(root, k, taken) if v is None else v for k, v in named.items()}
        if not found["train"]:
            usual = f"train{self.list_endings[0]}"
            raise UserError(
                f"{root} has no {usual}. Mend dataset.root, or set dataset.train_list."
                + one_level_down(root, usual)
            )
        return found

    def read_lists(
        self,
        root: Path,
        lists: Mapping[str, list[Path]],
        check_header: Callable[[list[str]], None] = lambda header: None,
        paths: int = 1,
        ends_with_a_name: bool = False,
    ) -> tuple[Examples, Rows]:
        """The examples have their files, and the rows have whatever else the lines hold."""
        folder = self.local_folder(root / (self.image_root or "."))

        beside = [] if self.image_root else [p.parent for each in lists.values() for p in each]

        def is_in(place: Path, cell: str) -> bool:
            name = cell.strip("\"'").replace("\\", "/").removeprefix(self.prefix)
            path = as_on_disk(os.path.join(place, name))
            return os.path.lexists(path) and not os.path.isdir(path)

        def exists(cell: str) -> bool:
            return any(is_in(place, cell) for place in {folder, *beside})

        syntax = replace(self.syntax, paths=paths, exists=exists, ends_with_a_name=ends_with_a_name)
        rows = Rows(lists, syntax, self.max_line_length)
        for table in (table for table in rows.tables if table.header):
            try:
                check_header(table.header)
            except DataError as fault:
                report(fault.at(f"{table.path}, line {table.header_row}"))
        columns = (rows.column(f"column_{place + 1}") for place in range(paths))
        written = [texts([cell.replace("\\", "/") for cell in column]) for column in columns]
        names = [texts([name.removeprefix(self.prefix) for name in each]) for each in written]
        shown = (
            relative(t.path, root) + f" (headed by line {t.header_row})" * bool(t.header_row)
            for t in rows.tables
        )
        places = [folder] * len(rows.tables)
        for at, first in zip(*np.unique(rows.owners, return_index=True), strict=True):
            if beside and is_in(beside[at], names[0][first]) and not is_in(folder, names[0][first]):
                places[at] = beside[at]
        files = tuple(_located(each, places, rows.owners, root) for each in names)
        if set(places) != {folder}:  # each list may have a 0.jpg of its own
            written[0] = names[0] = files[0]
        examples = Examples(
            root=root,
            layout=f"the list(s) {some(list(shown))}",
            names=written[0],  # with any prefix, so that stripping it keeps the held-out part
            splits=rows.splits,
            files=files,
            columns={"path": names[0]},
            places=rows.places,
        )
        return examples, rows

    def _usual(self, root: Path, split: str, taken: list[Path]) -> list[Path]:
        for ending in self.list_endings:
            paths = (each for each in entries(root) if each.name.lower().endswith(ending))
            stems = {path: path.name[: -len(ending)] for path in paths if path not in taken}
            if own := {path: stem for path, stem in stems.items() if split_named(stem) == split}:
                return closest_named(own, split, f"Choose with dataset.{split}_list.")
        return []


def _located(names: np.ndarray, folders: list[Path], owners: np.ndarray, root: Path) -> np.ndarray:
    if set(folders) == {root} and all(map(str.isascii, names)):
        return names
    paths = map(os.path.join, texts(folders)[owners], names)
    return texts([relative(as_on_disk(path), root) for path in paths])
