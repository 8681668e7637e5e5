"""Tables: which files, which columns and which images make the rows."""

import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Literal, cast

import numpy as np

from pipelines.core import UserError
from pipelines.core.names import SPLITS, some
from pipelines.data.examples import Examples, relative, text_column, texts
from pipelines.data.index import FileIndex
from pipelines.data.layouts import table_images
from pipelines.data.layouts.lists import ListSettings, named_lists, syntax_of, without_prefix
from pipelines.data.layouts.rows import TABLE_ENDINGS, Rows, TablesBySplit
from pipelines.data.splits.files import are_one_table, choose_tables
from pipelines.data.splits.stated import Listing, find_split_column, stated_by_tables
from pipelines.io import roots
from pipelines.io.cells import INDEX_NAME, SUMMARY, summary_row
from pipelines.io.folders import EXTENSIONS

ID_COLUMN = re.compile(r"((image|img|photo|row|sample)[ _-]?)?id", re.I)
LAST_ROWS = 5  # in which a total is looked for


@dataclass(frozen=True, kw_only=True)
class TableSettings(ListSettings):
    """conf/dataset/image_table.yaml explains the settings."""

    image_root: Path | list[Path] | dict[Literal["train", "val", "test"], Path] | None = None
    image_column: str | None = None
    label_column: str | list[str] | None = None
    split_column: str | None = None


def tables_in(index: FileIndex, settled: list[str]) -> dict[str | None, list[Path]]:
    """Return the tables in the root, or else those one level down, by the split in their names."""
    paths: list[Path] = []
    for folders in ([index.root], index.subfolders(index.root)):
        files = (path for folder in folders for path in index.other_files(folder))
        tables = (path for path in files if path.suffix.lower() in TABLE_ENDINGS)
        if paths := [path for path in tables if "submission" not in path.name.lower()]:
            break
    return choose_tables(paths, index.root, "Choose with dataset.{}_list.".format, settled)


def find_tables(index: FileIndex, settings: TableSettings) -> TablesBySplit:
    """Return the tables to read. Where none is named train, a lone other table serves."""
    named = named_lists(index.root, settings)
    usual = tables_in(index, settled=list(named))
    tables: dict[str | None, list[Path]] = {}
    if "train" not in named and "train" not in usual:
        taken = [path for paths in named.values() for path in paths]
        unnamed = [path for path in usual.get(None, []) if path not in taken]
        if not are_one_table(unnamed):
            others = ", ".join(path.name for path in unnamed)
            remedy = f"Which of {others} is it? Set" if others else "Mend dataset.root, or set"
            raise UserError(f"{index.root} has no table named train. {remedy} dataset.train_list.")
        tables[None] = unnamed
    for split in SPLITS:
        unclaimed = [path for path in usual.get(split, []) if path not in named.get("train", [])]
        tables[split] = named.get(split, unclaimed)
    if not tables.get(None) and not tables["train"]:
        raise UserError("dataset.train_list names no table.")
    return tables


class TableLayout:
    """Reads the tables, and settles which column is which. `free` are the columns left over."""

    def __init__(self, index: FileIndex, tables: TablesBySplit, settings: TableSettings) -> None:
        self.index, self.root, self.settings = index, index.root, settings
        syntax = syntax_of(settings)
        if len(syntax.delimiter or ",") > 1:
            raise UserError("A table's dataset.delimiter must be one character, or its name.")
        self.rows = Rows(tables, syntax, settings.max_line_length)
        index.claim(table.path for table in self.rows.tables)
        if not self.rows.counts[0]:
            raise UserError(f"{self.rows.tables[0].path} has no rows.")
        self.embedded = self.rows.tables[0].embedded
        self.free = [name for name in self.rows.names if not INDEX_NAME.fullmatch(name)]
        labels = settings.label_column
        labels = [labels] if isinstance(labels, str) else labels or []
        self.label_columns = [self._claim(name, "label_column") for name in labels]
        self.group_column = self._claim(settings.group_column, "group_column")
        self.split_column = self._claim(settings.split_column, "split_column")
        image_column = settings.image_column or table_images.find_image_column(
            index, self.rows, self.free, self._folders(self.rows.splits[0]), settings
        )
        self.image_column = self._claim(image_column, "image_column")
        self.id_column = next(filter(ID_COLUMN.fullmatch, self.free), self.image_column)

    def stated_splits(self, is_lenient: bool) -> np.ndarray:
        """Return each row's split by its table's name and the split column, or None."""
        self._refuse_summaries()
        column = self.split_column or self._claim(
            find_split_column(self.rows, self.free), "split_column"
        )
        self.split_column = column
        return stated_by_tables(self.rows, column or None, is_lenient)

    def listing(self, stated: np.ndarray, chosen: np.ndarray) -> Listing:
        """Return the chosen rows with their images and groups, and with no labels."""
        rows = self.rows
        tables = some([relative(table.path, self.root) for table in rows.tables])
        examples = Examples(
            root=self.root,
            layout=f"the table(s) {tables}.\nColumns: images from {self.image_column}",
            names=texts([]),
            files=(),
            ids=rows.column(self.id_column)[chosen],
            places=(rows.places[0][chosen], rows.places[1][chosen]),
            wording={"image_column": self.image_column, "id_column": self.id_column},
        )
        if self.image_column in self.embedded:
            examples = self._with_embedded_images(examples, chosen, stated[chosen])
        else:
            examples = self._with_image_files(examples, chosen, stated[chosen])
        if self.group_column:
            cells, positions = rows.distinct(self.group_column, chosen)
            examples = replace(examples, groups=texts(cells)[positions])
        examples = examples.with_columns(path=text_column(examples.names))
        return Listing(examples, stated=stated[chosen])

    def all_images(self) -> Examples:
        """Return every row with its image, for `predict`."""
        return self.listing(self.rows.splits, np.arange(len(self.rows))).examples

    def _with_image_files(
        self, examples: Examples, chosen: np.ndarray, splits: np.ndarray
    ) -> Examples:
        rows = self.rows
        names = files = np.empty(len(chosen), object)
        parents = [table.path.parent for table in rows.tables]
        for split, parent in product(dict.fromkeys(splits), dict.fromkeys(parents)):
            is_beside = np.array([other == parent for other in parents])[rows.owners[chosen]]
            is_own = (splits == split) & is_beside
            if not is_own.any():
                continue
            folder = self._image_folder(chosen[is_own], split, parent)
            # Names are those that image_folder would give, and the same wherever the data lies.
            base = self.root if folder.is_relative_to(self.root) else folder
            cells = without_prefix(rows.column(self.image_column)[chosen[is_own]], self.settings)
            report_doubt = rows.reporter(chosen[is_own])
            names[is_own] = self.index.lookup.all_in_folder(folder, cells, base, report_doubt)
            if base != self.root or files is not names:
                files = files.copy()
                files[is_own] = [relative(base / name, self.root) for name in names[is_own]]
        return replace(examples, names=names, files=(files,))

    def _image_folder(self, chosen: np.ndarray, split: str | None, parent: Path) -> Path:
        """A table's own folder comes first, as each folder may have a table and a 0.jpg."""
        names = table_images.sample_names(self.rows, self.image_column, chosen, self.settings)
        folders = self._folders(split)
        if len(folders) > 1 and self.root in parent.parents:
            inner = table_images.folders_in(self.index, parent)
            folders = [f for f in inner if table_images.holds_most(self.index, f, names)] or folders
        return table_images.find_image_folder(self.index, names, split or "train", folders)

    def _with_embedded_images(
        self, examples: Examples, chosen: np.ndarray, splits: np.ndarray
    ) -> Examples:
        from pipelines.io.parquet import embedded_images

        rows, limit, owners = self.rows, self.settings.max_record_bytes, self.rows.owners[chosen]
        records, paths = rows.places[1][chosen] - 1, [table.path for table in rows.tables]
        shards = {at: embedded_images(paths[at], self.image_column, limit) for at in set(owners)}
        cells = zip(rows.column(self.image_column)[chosen], owners, records, strict=True)
        names = texts([cell or f"{paths[at].name}#{number}" for cell, at, number in cells])
        files = texts([relative(path, self.root) for path in paths])[owners]
        for row, (owner, record) in enumerate(zip(owners, records, strict=True)):
            if shards[owner].is_empty(record):  # The row only names its image.
                folder = self._folders(splits[row])[0]
                files[row], records[row] = relative(folder / names[row], self.root), -1
        return replace(
            examples,
            names=names,
            files=(files,),
            records=records,
            containers={relative(paths[at], self.root): shard for at, shard in shards.items()},
            image_key=self.image_column,
        )

    def _refuse_summaries(self) -> None:
        """Refuse a row of totals at a table's end, before its cells are taken for labels."""
        if self.image_column in self.embedded:
            return
        rows = self.rows
        last = np.unique((np.cumsum(rows.counts)[:, None] - np.arange(1, LAST_ROWS + 1)).clip(0))
        images, first_cells = (
            rows.column(name)[last] for name in (self.image_column, rows.names[0])
        )
        for row, image, first_cell in zip(last, images, first_cells, strict=True):
            if SUMMARY.fullmatch(image or first_cell):
                folders = self._folders(rows.splits[row])
                if not any(self.index.lookup.is_in_folder(folder, image) for folder in folders):
                    raise rows.fault(row, summary_row(image or first_cell))

    def _folders(self, split: str | None) -> list[Path]:
        """Return the folders in which a split's images may lie."""
        image_root = self.settings.image_root
        if isinstance(image_root, list):
            image_root = dict(zip(SPLITS, image_root, strict=False)).get(split or "train")
        elif isinstance(image_root, dict):
            image_root = cast(dict[str, Path], image_root).get(split or "train")
        if image_root:
            return [roots.local_folder(self.root / image_root.expanduser(), EXTENSIONS)]
        beside = {t.path.parent for t in self.rows.tables if t.path.is_relative_to(self.root)}
        return list(
            dict.fromkeys([*table_images.folders_in(self.index, self.root), *sorted(beside)])
        )

    def _claim(self, given: str | None, setting: str) -> str:
        name = self.rows.named(given, setting) if given else ""
        self.free = [other for other in self.free if other != name]
        return name
