"""A table that names or holds the images, with their classes, tags or values."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pipelines.core.errors import UserError, missing_extra
from pipelines.core.fields import Kind
from pipelines.datasets.base import Fields
from pipelines.datasets.class_folders import split_in
from pipelines.datasets.listed import Lists
from pipelines.datasets.photographs import CroppedPhotographs
from pipelines.datasets.source import Source
from pipelines.formats.folders import entries, subfolders

if TYPE_CHECKING:
    from pipelines.datasets.tables.reader import TableReader

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")


@dataclass(frozen=True, kw_only=True)
class ImageTable(CroppedPhotographs):
    """conf/dataset/image_table.yaml explains the options."""

    antialias: bool = True
    train_list: Lists = None
    val_list: Lists = None
    test_list: Lists = None
    image_root: Path | list[Path] | dict[Split, Path] | None = None
    strip_prefix: str | None = None
    delimiter: str | None = None
    image_column: str | None = None
    label_column: str | list[str] | None = None
    split_column: str | None = None
    tag_separator: str | None = None
    label_field: Literal["label", "tags", "value"] = "label"

    @property
    def fields(self) -> Fields:
        kind = Kind.LABEL if self.label_field == "label" else Kind.VALUE
        return {"image": Kind.INPUT, self.label_field: kind, "path": Kind.TEXT}

    def read(self, root: Path) -> dict[str, Source]:
        named = {split: self._named(root, split) for split in SPLITS}
        found = _tables_in(root, settled=[split for split in SPLITS if named[split]])
        tables = {split: named[split] or found.get(split, []) for split in SPLITS}
        tables |= {
            split: [p for p in tables[split] if p not in named["train"]]
            for split in SPLITS[1:]
            if not named[split]
        }
        if not tables["train"]:
            others = ", ".join(path.name for path in found.get(None, []))
            mend = f"Which of {others} is it? Set" if others else "Mend dataset.root, or set"
            raise UserError(f"{root} has no table named train. {mend} dataset.train_list.")
        return self.reader(root, tables).sources()

    def reader(self, root: Path, tables: dict[Split, list[Path]]) -> "TableReader":
        if not importlib.util.find_spec("pyarrow"):
            raise UserError(missing_extra("dataset=image_table", "tables"))
        from pipelines.datasets.tables.reader import TableReader

        return TableReader(self, root, tables)

    def image_root_of(self, split: str) -> Path | None:
        given = self.image_root
        if isinstance(given, list):
            given = dict(zip(SPLITS, given, strict=False))
        return (
            next((v for k, v in given.items() if k == split), None)
            if isinstance(given, dict)
            else given
        )

    def _named(self, root: Path, split: str) -> list[Path]:
        given = getattr(self, f"{split}_list") or []
        paths = [
            root / Path(name).expanduser()
            for name in ([given] if isinstance(given, str) else given)
        ]
        matches = (
            sorted(path.parent.glob(path.name)) if "*" in path.name else [] for path in paths
        )
        return [
            each for path, found in zip(paths, matches, strict=True) for each in found or [path]
        ]


def _tables_in(root: Path, settled: list[Split]) -> dict[str | None, list[Path]]:
    """By the split in their names. A lone table is train, as are shards of one."""
    found: dict[str | None, list[Path]] = {}
    for folders in ([root], subfolders(root)):
        for path in (each for folder in folders for each in entries(folder)):
            if path.suffix.lower() in ENDINGS and "submission" not in path.name.lower():
                split = split_in(path.stem) or (
                    split_in(path.parent.name) if path.parent != root else None
                )
                found.setdefault(split, []).append(path)
        if found:
            break
    if "train" not in found and _are_one_table(found.get(None, [])):
        found["train"] = found.pop(None)
    for split, paths in found.items():
        if split and split not in settled and not _are_one_table(paths):
            exact = [path for path in paths if path.stem.lower() == split]
            if len(exact) != 1:
                names = ", ".join(path.name for path in paths)
                raise UserError(f"{root} has {names}. Choose with dataset.{split}_list.")
            found[split] = exact
    return found


def _are_one_table(paths: list[Path]) -> bool:
    """Shards differ only in their numbers."""
    return len({re.sub(r"(-of-\d+-\w+|\d+)", "", path.name) for path in paths}) == 1
