"""From a dataset's tables to its splits."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipelines.core.errors import UserError, warn
from pipelines.datasets.class_folders import split_in
from pipelines.datasets.listed import NAMED_DELIMITERS
from pipelines.datasets.source import Source
from pipelines.datasets.tables import images, labels
from pipelines.datasets.tables.rows import Rows, read_table
from pipelines.formats.images import File
from pipelines.formats.lists import SUMMARY, summary_row
from pipelines.formats.parquet import embedded_images

if TYPE_CHECKING:
    from pipelines.datasets.image_table import ImageTable, Split

log = logging.getLogger(__name__)
INDEX_NAME = re.compile(r"unnamed: \d+|__index_level_\d+__|index", re.I)
SPLIT_NAME = re.compile(r"(data[ _]?)?(split|set|subset|partition)|usage|is_valid", re.I)
LAST_ROWS = 5  # in which a total is looked for


class TableReader:
    def __init__(
        self, dataset: "ImageTable", root: Path, tables: dict["Split", list[Path]]
    ) -> None:
        self.dataset, self.root = dataset, root
        delimiter = NAMED_DELIMITERS.get(dataset.delimiter or "", dataset.delimiter)
        if len(delimiter or ",") > 1:
            raise UserError(
                "dataset.delimiter must be one character, or tab, space, comma or semicolon."
            )
        self.rows = Rows(
            [read_table(path, delimiter) for paths in tables.values() for path in paths]
        )
        if not len(self.rows.tables[0].rows):
            raise UserError(f"{self.rows.tables[0].path} has no rows.")
        owners = [split for split, paths in tables.items() for _ in paths]
        self.split_of_row = np.repeat(np.array(owners, object), np.diff(self.rows.files.starts))
        self.finder = images.Finder(dataset.strip_prefix)
        self.free = [name for name in self.rows.names if not INDEX_NAME.fullmatch(name)]
        given = dataset.label_column
        self.label_columns = [
            self._claim(n, "label_column")
            for n in ([given] if isinstance(given, str) else given or [])
        ]
        self.group_column = dataset.group_column and self._claim(
            dataset.group_column, "group_column"
        )
        self.split_column = dataset.split_column and self._claim(
            dataset.split_column, "split_column"
        )
        found = dataset.image_column or images.image_column(
            self.rows, self.free, self._folders("train"), self.finder
        )
        self.image_column = self._claim(found, "image_column")

    def sources(self) -> dict[str, Source]:
        self._refuse_summaries()
        splits = self._splits()
        if self.dataset.label_column is None:
            field, free = (
                self.dataset.label_field,
                [n for n in self.free if n not in self.rows.tables[0].embedded],
            )
            self.label_columns = labels.label_columns(self.rows, free, field, splits["train"])
        if not self.label_columns and self.dataset.label_field != "label":
            raise UserError(f"{self.rows.listing} None is left to learn. Set dataset.label_column.")
        for split in ("val", "test"):
            if (
                split in splits
                and self.label_columns
                and labels.is_unlabelled(self.rows, self.label_columns, splits[split])
            ):
                cause = f"{split} is not used: it has no labels. `predict` takes it."
                file, _ = self.rows.files.locate(int(splits.pop(split)[0]))
                warn(cause, kind="unlabelled", where=self.rows.tables[file].path)
        learned = ", ".join(self.label_columns[:10]) or "none"
        by = f"; splits from {self.split_column}" if self.split_column else ""
        log.info(
            "Columns: images from %s; %s from %s%s.",
            self.image_column,
            self.dataset.label_field,
            learned,
            by,
        )
        sources = {split: self.source(split, chosen) for split, chosen in splits.items()}
        sources = self._labelled(sources, splits) if self.label_columns else sources
        self.rows.free_cells()
        return sources

    def source(self, split: str, chosen: np.ndarray) -> Source:
        rows = self.rows
        is_embedded = self.image_column in rows.tables[0].embedded
        paths, file = (self._embedded if is_embedded else self._on_disk)(split, chosen)

        def encoded(number: int) -> bytes:
            found = file(number)
            return found if isinstance(found, bytes) else self.dataset.decoder.content(found)

        def files(number: int) -> list[str | Path]:
            table = rows.tables[rows.files.locate(chosen[number])[0]].path
            return [table if is_embedded else str(file(number))]

        return Source(
            count=len(chosen),
            load=lambda number: self.dataset.load_photograph(file(number)),
            name=paths.__getitem__,
            files=files,
            given=lambda number: (
                b"%d" % rows.files.locate(chosen[number])[1] if is_embedded else b""
            ),
            where=lambda number: rows.where(chosen[number]),
            encoded=encoded,
            columns={"path": paths},
            groups=self._groups(chosen),
        )

    def _refuse_summaries(self) -> None:
        """Before their cells are taken for labels."""
        if self.image_column in self.rows.tables[0].embedded:
            return
        ends = np.array(self.rows.files.starts[1:])[:, None] - np.arange(1, LAST_ROWS + 1)
        last = np.unique(ends.clip(0))
        named, first = (
            self.rows.column(name).take(last).to_pylist()
            for name in (self.image_column, self.rows.names[0])
        )
        for row, image, cell in zip(last, named, first, strict=True):
            folders = (
                self._folders(self.split_of_row[row]) if SUMMARY.fullmatch(image or cell) else []
            )
            if folders and not any(self.finder.share_found(each, [image]) for each in folders):
                raise self.rows.fault(row, summary_row(image or cell))

    def _on_disk(self, split: str, chosen: np.ndarray) -> tuple[np.ndarray, Callable[[int], File]]:
        cells = images.sample(self.rows, self.image_column, chosen)
        folder = images.image_folder(cells, split, self._folders(split), self.finder)
        # Paths are those that image_folder would give, and the same wherever the data lies.
        base = self.root if folder.is_relative_to(self.root) else folder
        paths = self.finder.paths(self.rows, self.image_column, chosen, folder, base)
        return paths, lambda number: os.path.join(base, paths[number])

    def _embedded(self, split: str, chosen: np.ndarray) -> tuple[np.ndarray, Callable[[int], File]]:
        shards, limit = self.rows.files, self.dataset.max_record_bytes
        used = np.unique(np.searchsorted(shards.starts, chosen, "right") - 1).tolist()
        records = {at: embedded_images(shards.paths[at], self.image_column, limit) for at in used}
        names = self.rows.column(self.image_column).take(chosen).to_pylist()
        paths = np.array(
            [name or shards.name(n) for name, n in zip(names, chosen, strict=True)], object
        )

        def file(number: int) -> File:
            shard, row = shards.locate(int(chosen[number]))
            # A row may only name its image.
            return records[shard][row] or self._folders(split)[0] / paths[number]

        return paths, file

    def _labelled(
        self, sources: dict[str, Source], splits: dict[str, np.ndarray]
    ) -> dict[str, Source]:
        field, chosen = self.dataset.label_field, np.concatenate(list(splits.values()))
        separator = NAMED_DELIMITERS.get(
            self.dataset.tag_separator or "", self.dataset.tag_separator
        )
        if field == "label":
            found, names = labels.classes(
                self.rows, self.label_columns, chosen, separator != "none"
            )
        elif field == "tags":
            found, names = labels.tags(
                self.rows, self.label_columns, chosen, "\0" if separator == "none" else separator
            )
        else:
            found, names = labels.values(self.rows, self.label_columns, chosen)
        parts = np.split(found, np.cumsum([source.count for source in sources.values()]))
        return {
            split: replace(source, columns=source.columns | {field: part}, classes={field: names})
            for (split, source), part in zip(sources.items(), parts, strict=False)
        }

    def _splits(self) -> dict[str, np.ndarray]:
        """Each one's rows. A split column divides the training table."""
        own = np.flatnonzero(self.split_of_row == "train")
        usual = [name for name in self.free if SPLIT_NAME.fullmatch(name)]
        if not self.split_column and len(usual) == 1 and all(self._split_names(usual[0], own)[0]):
            self.split_column = self._claim(usual[0], "split_column")
        if self.split_column:
            names, places = self._split_names(self.split_column, own)
            if None in names:
                row = own[np.argmax(places == names.index(None))]
                raise self.rows.fault(row, f"{self.split_column} must be train, val or test.")
            self.split_of_row[own] = np.array(names, object)[places]
        found = {
            name: np.flatnonzero(self.split_of_row == name) for name in ("train", "val", "test")
        }
        if not len(found["train"]):
            raise UserError(f"No row of {self.rows.tables[0].path} is in train.")
        return {name: chosen for name, chosen in found.items() if len(chosen)}

    def _split_names(self, column: str, chosen: np.ndarray) -> tuple[list[str | None], np.ndarray]:
        cells, places = self.rows.distinct(column, chosen)
        words: dict[str, str] = {"dev": "val", "eval": "val"}
        if split_in(column) == "val":  # a flag, such as is_valid
            words = dict.fromkeys(labels.YES, "val") | dict.fromkeys(labels.NO, "train")
        return [split_in(cell) or words.get(cell.lower()) for cell in cells], places

    def _groups(self, chosen: np.ndarray) -> np.ndarray | None:
        if not self.group_column:
            return None
        cells, places = self.rows.distinct(self.group_column, chosen)
        return np.array(cells, object)[places]

    def _folders(self, split: str) -> list[Path]:
        """Where a split's images may lie."""
        if given := self.dataset.image_root_of(split):
            return [self.dataset.local_folder(self.root / given.expanduser())]
        beside = {
            table.path.parent for table in self.rows.tables if table.path.is_relative_to(self.root)
        }
        return list(dict.fromkeys([*images.folders_in(self.root), *sorted(beside)]))

    def _claim(self, given: str, key: str) -> str:
        name = self.rows.named(given, key)
        self.free = [other for other in self.free if other != name]
        return name
