"""From a dataset's tables to its examples: which files, which columns and which rows."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipelines.core import UserError, warn
from pipelines.core.names import SPLITS, closest_named, some, split_in
from pipelines.datasets.annotations import labels, repeats
from pipelines.datasets.annotations.classes import spelled_alike
from pipelines.datasets.examples import Examples, relative, text_column, texts
from pipelines.datasets.layouts import table_images
from pipelines.datasets.layouts.lists import NAMED_DELIMITERS
from pipelines.datasets.layouts.rows import Rows
from pipelines.io.cells import INDEX_NAME, SUMMARY, summary_row
from pipelines.io.folders import entries, subfolders

if TYPE_CHECKING:
    from pipelines.datasets.image_table import ImageTable

ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
SPLIT_COLUMN = re.compile(r"(data[ _]?)?(split|set|subset|partition)|usage|is_valid", re.I)
VERDICT_COLUMN = re.compile(r"confidence|(is_)?(present|positive)|value", re.I)
ID_COLUMN = re.compile(r"((image|img|photo|row|sample)[ _-]?)?id", re.I)
LAST_ROWS = 5  # in which a total is looked for


def tables_in(root: Path, settled: list[str]) -> dict[str | None, list[Path]]:
    """By the split in their names. A lone table is train, as are shards of one."""
    found: dict[str | None, list[Path]] = {}
    for folders in ([root], subfolders(root)):
        for path in (each for folder in folders for each in entries(folder)):
            if path.suffix.lower() in ENDINGS and "submission" not in path.name.lower():
                by_folder = split_in(path.parent.name) if path.parent != root else None
                found.setdefault(split_in(path.stem) or by_folder, []).append(path)
        if found:
            break
    if "train" not in found and _are_one_table(found.get(None, [])):
        found["train"] = found.pop(None)
    for split, paths in found.items():
        if split and split not in settled and not _are_one_table(paths):
            stems = {path: path.stem for path in paths}
            found[split] = closest_named(stems, split, f"Choose with dataset.{split}_list.")
    return found


def splits_in(column: str, cells: Iterable[str]) -> np.ndarray:
    """None for a cell that names no split."""
    flags = dict.fromkeys(labels.YES, "val") | dict.fromkeys(labels.NO, "train")
    flags = flags if split_in(column) == "val" else {}  # as for is_valid
    return texts([split_in(cell) or flags.get(cell.lower()) for cell in cells])


class TableLayout:
    def __init__(self, dataset: "ImageTable", root: Path, tables: Mapping[str, list[Path]]) -> None:
        self.dataset, self.root = dataset, root
        if len(dataset.syntax.delimiter or ",") > 1:
            raise UserError("A table's dataset.delimiter must be one character, or its name.")
        self.rows = Rows(tables, dataset.syntax, dataset.max_line_length)
        if not self.rows.counts[0]:
            raise UserError(f"{self.rows.tables[0].path} has no rows.")
        self.embedded = self.rows.tables[0].embedded
        self.finder = table_images.Finder(dataset.prefix)
        self.free = [name for name in self.rows.names if not INDEX_NAME.fullmatch(name)]
        given = dataset.label_column
        names = [given] if isinstance(given, str) else given or []
        self.label_columns = [self._claim(name, "label_column") for name in names]
        self.group_column = self._claim(dataset.group_column, "group_column")
        self.split_column = self._claim(dataset.split_column, "split_column")
        found = dataset.image_column or table_images.image_column(
            self.rows, self.free, self._folders(self.rows.splits[0]), self.finder
        )
        self.image_column = self._claim(found, "image_column")
        self.id_column = next(filter(ID_COLUMN.fullmatch, self.free), self.image_column)

    def examples(self) -> Examples:
        rows, field = self.rows, self.dataset.label_field
        self._refuse_summaries()
        self._follow_split_column()
        if not len(train := np.flatnonzero(rows.splits == "train")):
            raise UserError(f"No row of {rows.tables[0].path} is in train.")
        if self.dataset.label_column is None:
            free = [name for name in self.free if name not in self.embedded]
            self.label_columns = labels.label_columns(rows, free, field, train)
        if not self.label_columns and field != "label":
            raise UserError(f"{rows.listing} None is left to learn. Set dataset.label_column.")
        is_used = np.ones(len(rows), bool)
        for split in SPLITS[1:] if self.label_columns else ():
            own = np.flatnonzero(rows.splits == split)
            if labels.is_unlabelled(rows, self.label_columns, own):
                cause = f"{split} is not used: it has no labels. `predict` takes it."
                warn(cause, kind="unlabelled", where=rows.tables[rows.owners[own[0]]].path)
                is_used[own] = False
        chosen = np.flatnonzero(is_used)
        examples = self.images(chosen)
        if self.group_column:
            cells, places = rows.distinct(self.group_column, chosen)
            examples = replace(examples, groups=texts(cells)[places])
        return self._labelled(examples, chosen) if self.label_columns else examples

    def images(self, chosen: np.ndarray) -> Examples:
        """These rows, with no labels."""
        rows, splits = self.rows, self.rows.splits[chosen]
        names = files = np.empty(len(chosen), object)
        parents = [table.path.parent for table in rows.tables]
        places = product(dict.fromkeys(splits), dict.fromkeys(parents))
        for split, beside in places if self.image_column not in self.embedded else ():
            is_there = np.array([parent == beside for parent in parents])[rows.owners[chosen]]
            if not (own := (splits == split) & is_there).any():
                continue
            folder = self._image_folder(chosen[own], split, beside)
            # Names are those that image_folder would give, and the same wherever the data lies.
            base = self.root if folder.is_relative_to(self.root) else folder
            names[own] = self.finder.paths(rows, self.image_column, chosen[own], folder, base)
            if base != self.root or files is not names:
                files = files.copy()
                files[own] = [relative(base / name, self.root) for name in names[own]]
        tables = some([relative(table.path, self.root) for table in rows.tables])
        learned = f"{self.dataset.label_field} from {some(self.label_columns, 10) or 'none'}"
        learned += f"; splits from {self.split_column}" * bool(self.split_column)
        examples = Examples(
            root=self.root,
            layout=f"the table(s) {tables}.\nColumns: images from {self.image_column}; {learned}",
            names=names,
            splits=splits,
            files=(files,),
            ids=rows.column(self.id_column)[chosen],
            places=(rows.places[0][chosen], rows.places[1][chosen]),
        )
        if self.image_column in self.embedded:
            examples = self._embedded(examples, chosen)
        return examples.with_columns(path=text_column(examples.names))

    def _image_folder(self, chosen: np.ndarray, split: str, beside: Path) -> Path:
        """A table's own folder comes first, as each folder may have a table and a 0.jpg."""
        cells = table_images.sample(self.rows, self.image_column, chosen)
        folders = self._folders(split)
        if len(folders) > 1 and self.root in beside.parents:
            inner = table_images.folders_in(beside)
            folders = [f for f in inner if self.finder.share_found(f, cells) >= 0.5] or folders
        return table_images.image_folder(cells, split, folders, self.finder)

    def _labelled(self, examples: Examples, chosen: np.ndarray) -> Examples:
        rows, dataset, field = self.rows, self.dataset, self.dataset.label_field
        firsts = None if dataset.repeated_images else repeats.first_rows(examples)
        cells = rows.distinct(self.label_columns[0], chosen)[1]
        is_long = firsts is not None and bool((cells != cells[firsts]).any())
        verdicts = self.free if is_long and field == "tags" else ()
        for name in filter(VERDICT_COLUMN.fullmatch, verdicts):
            words = {cell.lower().removesuffix(".0") for cell in rows.distinct(name, chosen)[0]}
            if words & labels.NO:
                raise UserError(f"Some rows' {name} denies their tag. Delete those rows.")
        separator = NAMED_DELIMITERS.get(dataset.tag_separator or "", dataset.tag_separator)
        options = labels.Options(separator, dataset.mixed_labels, is_long)
        found, names = labels.READERS[field](rows, self.label_columns, chosen, options)
        examples = replace(examples.with_columns(**{field: found}), classes={field: names})
        wording: dict[str, object] = {
            "image_column": self.image_column,
            "id_column": self.id_column,
        }
        wording |= {"labels": self.label_columns}
        if field == "tags":
            written, _ = rows.distinct(self.label_columns[0], chosen)
            wording["tag_separator"] = labels.tag_separator(written, options)
        examples = replace(examples, wording=wording)
        is_stated = self.label_columns[1:] or self.label_columns[0] in rows.tables[0].class_names
        if field != "value" and not is_stated:
            examples = spelled_alike(examples, field, dataset.similar_classes)
        return repeats.one_answer_each(examples, field, firsts)

    def _embedded(self, examples: Examples, chosen: np.ndarray) -> Examples:
        from pipelines.io.parquet import embedded_images

        rows, limit, owners = self.rows, self.dataset.max_record_bytes, self.rows.owners[chosen]
        records, paths = rows.places[1][chosen] - 1, [table.path for table in rows.tables]
        shards = {at: embedded_images(paths[at], self.image_column, limit) for at in set(owners)}
        cells = zip(rows.column(self.image_column)[chosen], owners, records, strict=True)
        names = texts([cell or f"{paths[at].name}#{number}" for cell, at, number in cells])
        files = texts([relative(path, self.root) for path in paths])[owners]
        held = {relative(paths[at], self.root): shard for at, shard in shards.items()}
        for row, (at, record) in enumerate(zip(owners, records, strict=True)):
            if shards[at].is_empty(record):  # the row only names its image
                folder = self._folders(examples.splits[row])[0]
                files[row], records[row] = relative(folder / names[row], self.root), -1
        return replace(examples, names=names, files=(files,), records=records, containers=held)

    def _refuse_summaries(self) -> None:
        """Before their cells are taken for labels."""
        rows, ends = self.rows, np.cumsum(self.rows.counts)[:, None] - np.arange(1, LAST_ROWS + 1)
        last = np.unique(ends.clip(0)) if self.image_column not in self.embedded else ends[0, :0]
        named, first = (rows.column(name)[last] for name in (self.image_column, rows.names[0]))
        for row, image, cell in zip(last, named, first, strict=True):
            folders = self._folders(rows.splits[row]) if SUMMARY.fullmatch(image or cell) else []
            if folders and not any(self.finder.share_found(each, [image]) for each in folders):
                raise rows.fault(row, summary_row(image or cell))

    def _follow_split_column(self) -> None:
        """It divides the training table."""
        own = np.flatnonzero(self.rows.splits == "train")

        def splits_of(column: str) -> np.ndarray:
            cells, places = self.rows.distinct(column, own)
            return splits_in(column, cells)[places]

        usual = [name for name in self.free if SPLIT_COLUMN.fullmatch(name)]
        if not self.split_column and len(usual) == 1 and splits_of(usual[0]).all():
            self.split_column = self._claim(usual[0], "split_column")
        if self.split_column:
            self.rows.splits[own] = found = splits_of(self.split_column)
            for row in own[~found.astype(bool)][:1]:
                raise self.rows.fault(row, f"{self.split_column} must be train, val or test.")

    def _folders(self, split: str) -> list[Path]:
        """Where a split's images may lie."""
        if given := self.dataset.image_root_of(split):
            return [self.dataset.local_folder(self.root / given.expanduser())]
        beside = {t.path.parent for t in self.rows.tables if t.path.is_relative_to(self.root)}
        return list(dict.fromkeys([*table_images.folders_in(self.root), *sorted(beside)]))

    def _claim(self, given: str | None, key: str) -> str:
        name = self.rows.named(given, key) if given else ""
        self.free = [other for other in self.free if other != name]
        return name


def _are_one_table(paths: list[Path]) -> bool:
    """Shards differ only in their numbers."""
    return len({re.sub(r"(-of-\d+-\w+|\d+)", "", path.name) for path in paths}) == 1
