"""The examples that a run trained and validated on, and those of the runs that it started from."""

import csv
import gzip
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.core import log
from pipelines.data.data import Data
from pipelines.data.examples import Examples, repeated, texts
from pipelines.data.manifest import FILES, Manifest, changes, manifest_of, sampling_for
from pipelines.data.splits.folders import UNUSED
from pipelines.data.splits.holdout import Division
from pipelines.io import storage
from pipelines.io.spreadsheet import inert
from pipelines.tracking.run_folder import RunFolder


@dataclass(frozen=True)
class RunExamples:
    """It covers those of the data's own splits that train and val came from."""

    manifest: Manifest
    sides: np.ndarray  # train, val or unused
    root: str
    val_from: str | None
    had_val: bool  # whether the data had a val of its own
    # Up to 0.4.0 each layout found its own splits, so the same files may be split otherwise now.
    predates_splitter: bool

    @classmethod
    def of(cls, data: Data, division: Division, predates_splitter: bool = False) -> "RunExamples":
        sides = repeated([UNUSED], [len(data.table)])
        for side in ("train", "val"):
            sides[division.rows.get(side, [])] = side
        val_from = division.val_from if "val" in sides else None
        rows = data.table.rows_of("train", val_from or "train")
        used = sides[rows] != UNUSED
        manifest = manifest_of(data, rows, used, sampling_for(data.table, int(used.sum())))
        had_val = "val" in data.table.splits
        return cls(manifest, sides[rows], str(data.root), val_from, had_val, predates_splitter)

    @classmethod
    def read(cls, run: RunFolder) -> "RunExamples":
        return cls.read_file(run.examples, run.record()["data"])

    @classmethod
    def read_file(cls, path: Path, about: dict[str, Any]) -> "RunExamples":
        """`about` is what `write` returned."""
        names, sides = [], []

        def parse_hashes(row: list[str]) -> list[int]:
            names.append(row[0])
            sides.append(sys.intern(row[1]))
            return [int(cell, 16) for cell in row[2:]]

        try:
            with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
                rows = csv.reader(file)
                width = len(next(rows)) - 2
                hashes = np.fromiter(map(parse_hashes, rows), (np.uint64, width))
        except (OSError, EOFError, ValueError, StopIteration, zlib.error, csv.Error) as error:
            raise storage.Damaged(path, error) from error
        return cls(
            Manifest(texts(names), hashes, about["common"], about["sampling"]),
            texts(sides),
            about["root"],
            about["val_from"],
            about["had_val"],
            about.get("predates_splitter", True),
        )

    def write(self, path: Path) -> dict[str, Any]:
        """Write a row for each example, and return the rest, for run.json."""
        manifest = self.manifest
        files = [f"file_{number + 1}" for number in range(manifest.hashes.shape[1] - FILES)]
        rows = zip(manifest.names, self.sides, manifest.hashes, strict=True)
        with (
            storage.atomic_file(path) as file,
            gzip.open(file, "wt", 1, encoding="utf-8", newline="") as text,
        ):
            writer = csv.writer(text)
            writer.writerow(["name", "split", "read", "image", "labels", *files])
            writer.writerows([name, side, *map(hex, row.tolist())] for name, side, row in rows)
        return {
            "root": self.root,
            "val_from": self.val_from,
            "had_val": self.had_val,
            "predates_splitter": self.predates_splitter,
            "sampling": manifest.sampling,
            "common": manifest.common,
        }

    @property
    def used(self) -> np.ndarray:
        return self.sides != UNUSED

    def rows_in(self, table: Examples) -> np.ndarray:
        """Return the table's rows that correspond to these examples, if the data is unchanged."""
        if self.predates_splitter and (rows := self._rows_by_name(table)) is not None:
            return rows
        return table.rows_of("train", self.val_from or "train")

    def manifest_now(self, data: Data, rows: np.ndarray) -> Manifest:
        unused = set(self.manifest.names[~self.used]) - set(self.manifest.names[self.used])
        used = np.array([name not in unused for name in data.table.names[rows]], bool)
        return manifest_of(data, rows, used, self.manifest.sampling)

    def changes_in(self, data: Data) -> str:
        """Return what has changed in words, or "" if the data would give the same batches."""
        rows = self.rows_in(data.table)
        if not self.manifest.equals(now := self.manifest_now(data, rows), self.used):
            return changes(self.manifest, now, self.used, data.table.take(rows))
        if others := len(np.setdiff1d(data.table.rows_of("train"), rows)):
            log.warning("%d training example(s) that this run did not begin with stay out.", others)
        return ""

    def division_of(self, table: Examples) -> Division:
        """Return the run's own train and val, in data that has not changed."""
        own_rows = self.rows_in(table)
        rows = {side: own_rows[self.sides == side] for side in ("train", "val")}
        return Division(rows, self.val_from, ", as the run began")

    def _rows_by_name(self, table: Examples) -> np.ndarray | None:
        """Return None if the table lacks one. A repeated name takes its rows in order."""
        rows_of_name: dict[object, deque[int]] = defaultdict(deque)
        for row, name in enumerate(table.names):
            rows_of_name[inert(name)].append(row)
        try:
            return np.array([rows_of_name[name].popleft() for name in self.manifest.names], int)
        except IndexError:
            return None


def write_parents(run: RunFolder, parents: Sequence[RunExamples]) -> list[dict[str, Any]]:
    """Copy the parents' examples into a run, which then needs no other folder to know them."""
    return [parent.write(run.parent_examples(number)) for number, parent in enumerate(parents, 1)]


def read_parents(run: RunFolder) -> list[RunExamples]:
    parents = enumerate(run.record()["parents"], 1)
    return [RunExamples.read_file(run.parent_examples(number), about) for number, about in parents]
