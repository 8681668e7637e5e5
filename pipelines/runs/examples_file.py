"""The examples that a run trained and validated on, which it keeps in examples.csv.gz."""

import csv
import gzip
import sys
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipelines.datasets.data import Data
from pipelines.datasets.examples import Examples, repeated, texts
from pipelines.datasets.manifest import FILES, Manifest, changes, manifest_of, sampling_for
from pipelines.datasets.splits import Division
from pipelines.io import storage
from pipelines.tracking.run_folder import RunFolder

UNUSED = "unused"


@dataclass(frozen=True)
class RunExamples:
    """It covers those of the data's own splits that train and val came from."""

    manifest: Manifest
    sides: np.ndarray  # train, val or unused
    root: str
    val_from: str | None
    had_val: bool  # whether the data had a val of its own

    @classmethod
    def of(cls, data: Data, division: Division) -> "RunExamples":
        sides = repeated([UNUSED], [len(data.table)])
        for side in ("train", "val"):
            sides[division.rows.get(side, [])] = side
        val_from = division.val_from if "val" in sides else None
        rows = data.table.rows_of("train", val_from or "train")
        used = sides[rows] != UNUSED
        manifest = manifest_of(data, rows, used, sampling_for(data.table, int(used.sum())))
        return cls(manifest, sides[rows], str(data.root), val_from, "val" in data.table.splits)

    @classmethod
    def read(cls, run: RunFolder) -> "RunExamples":
        about = dict(run.record()["data"])
        try:
            with gzip.open(run.examples, "rt", encoding="utf-8", newline="") as file:
                rows = csv.reader(file)
                width, names, sides = len(next(rows)) - 2, [], []

                def numbers(row: list[str]) -> list[int]:
                    names.append(row[0])
                    sides.append(sys.intern(row[1]))
                    return [int(cell, 16) for cell in row[2:]]

                hashes = np.fromiter(map(numbers, rows), (np.uint64, width))
        except (OSError, EOFError, ValueError, StopIteration, zlib.error, csv.Error) as error:
            raise storage.Damaged(run.examples, error) from error
        manifest = Manifest(texts(names), hashes, about.pop("common"), about.pop("sampling"))
        return cls(manifest, texts(sides), **about)

    def write(self, run: RunFolder) -> dict[str, Any]:
        """Returns the rest, for run.json."""
        own = self.manifest
        files = [f"file_{at + 1}" for at in range(own.hashes.shape[1] - FILES)]
        rows = zip(own.names, self.sides, own.hashes, strict=True)
        with (
            storage.atomic_file(run.examples) as file,
            gzip.open(file, "wt", 1, encoding="utf-8", newline="") as text,
        ):
            writer = csv.writer(text)
            writer.writerow(["name", "split", "read", "image", "labels", *files])
            writer.writerows([name, side, *map(hex, each.tolist())] for name, side, each in rows)
        about = {"root": self.root, "val_from": self.val_from, "had_val": self.had_val}
        return about | {"sampling": own.sampling, "common": own.common}

    @property
    def used(self) -> np.ndarray:
        return self.sides != UNUSED

    def rows_in(self, table: Examples) -> np.ndarray:
        return table.rows_of("train", self.val_from or "train")

    def manifest_now(self, data: Data, rows: np.ndarray) -> Manifest:
        unused = set(self.manifest.names[~self.used]) - set(self.manifest.names[self.used])
        used = np.array([name not in unused for name in data.table.names[rows]], bool)
        return manifest_of(data, rows, used, self.manifest.sampling)

    def changes_in(self, data: Data) -> str:
        """Empty if the data would give the same batches."""
        rows = self.rows_in(data.table)
        if self.manifest.equals(now := self.manifest_now(data, rows), self.used):
            return ""
        return changes(self.manifest, now, self.used, data.table.take(rows))

    def division_of(self, table: Examples) -> Division:
        """For data that has not changed."""
        rows = {side: self.rows_in(table)[self.sides == side] for side in ("train", "val")}
        return Division(rows, self.val_from, ", as the run began")
