"""examples.csv.gz: the examples that a run, or an init_from ancestor, trained and validated on."""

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
from pipelines.data.examples import Examples, repeat_values, to_object_array
from pipelines.data.manifest import (
    FILES,
    Manifest,
    build_manifest,
    choose_sampling,
    describe_changes,
)
from pipelines.data.splits.folders import UNUSED
from pipelines.data.splits.holdout import SplitAssignment
from pipelines.io import storage
from pipelines.io.spreadsheet import escape_cell
from pipelines.tracking.run_folder import RunFolder


@dataclass(frozen=True)
class RunExamples:
    """The name, hashes and split of each example that a run started with.

    The list covers all of the predefined splits that the run's train and val were taken from, so
    it may include examples that the run did not use.
    """

    manifest: Manifest
    splits: np.ndarray  # for each example: train, val or unused
    root: str
    val_from: str | None  # the predefined split that val was taken from
    had_val: bool  # whether the data had a predefined val split
    # Up to 0.4.0 each layout found its own splits, so the same files may be split differently now.
    predates_splitter: bool

    @classmethod
    def from_data(
        cls, data: Data, assignment: SplitAssignment, predates_splitter: bool = False
    ) -> "RunExamples":
        """Return the list of examples for a run that splits `data` as `assignment` says."""
        splits = repeat_values([UNUSED], [len(data.table)])
        for split in ("train", "val"):
            splits[assignment.rows.get(split, [])] = split
        val_from = assignment.val_from if "val" in splits else None

        rows = data.table.find_rows("train", val_from or "train")
        is_used = splits[rows] != UNUSED
        manifest = build_manifest(
            data, rows, is_used, choose_sampling(data.table, int(is_used.sum()))
        )
        had_val = "val" in data.table.splits
        return cls(manifest, splits[rows], str(data.root), val_from, had_val, predates_splitter)

    @classmethod
    def read(cls, run: RunFolder) -> "RunExamples":
        """Read the list of examples that a run saved in its folder."""
        return cls.read_file(run.examples_path, run.read_record()["data"])

    @classmethod
    def read_file(cls, path: Path, metadata: dict[str, Any]) -> "RunExamples":
        """Read a file that `write` wrote, given the metadata that `write` returned."""
        names = []
        splits = []

        def parse_row(row: list[str]) -> list[int]:
            """Collect the row's name and split, and return its hashes."""
            names.append(row[0])
            splits.append(sys.intern(row[1]))
            return [int(cell, 16) for cell in row[2:]]

        try:
            with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
                rows = csv.reader(file)
                header = next(rows)
                num_hashes = len(header) - 2
                hashes = np.fromiter(map(parse_row, rows), (np.uint64, num_hashes))
        except (OSError, EOFError, ValueError, StopIteration, zlib.error, csv.Error) as error:
            raise storage.DamagedFileError(path, error) from error
        return cls(
            Manifest(to_object_array(names), hashes, metadata["common"], metadata["sampling"]),
            to_object_array(splits),
            metadata["root"],
            metadata["val_from"],
            metadata["had_val"],
            metadata.get("predates_splitter", True),
        )

    def write(self, path: Path) -> dict[str, Any]:
        """Write a CSV row for each example, and return the remaining metadata for run.json."""
        manifest = self.manifest
        num_files = manifest.hashes.shape[1] - FILES
        file_columns = [f"file_{index + 1}" for index in range(num_files)]
        rows = zip(manifest.names, self.splits, manifest.hashes, strict=True)
        with (
            storage.open_atomic_file(path) as file,
            gzip.open(file, "wt", compresslevel=1, encoding="utf-8", newline="") as text,
        ):
            writer = csv.writer(text)
            writer.writerow(["name", "split", "read", "image", "labels", *file_columns])
            writer.writerows(
                [name, split, *map(hex, hashes.tolist())] for name, split, hashes in rows
            )
        return {
            "root": self.root,
            "val_from": self.val_from,
            "had_val": self.had_val,
            "predates_splitter": self.predates_splitter,
            "sampling": manifest.sampling,
            "common": manifest.common_hashes,
        }

    @property
    def is_used(self) -> np.ndarray:
        """For each example, whether the run trained or validated on it."""
        return self.splits != UNUSED

    def find_rows(self, table: Examples) -> np.ndarray:
        """Return the table's rows that correspond to these examples, if the data is unchanged."""
        if self.predates_splitter:
            rows = self._find_rows_by_name(table)
            if rows is not None:
                return rows
        return table.find_rows("train", self.val_from or "train")

    def compute_current_manifest(self, data: Data, rows: np.ndarray) -> Manifest:
        """Return the names and hashes of these rows of `data`, computed as the run's own were."""
        names = self.manifest.names
        unused_names = set(names[~self.is_used]) - set(names[self.is_used])
        is_used = np.array([name not in unused_names for name in data.table.names[rows]], bool)
        return build_manifest(data, rows, is_used, self.manifest.sampling)

    def describe_changes(self, data: Data) -> str:
        """Describe how `data` has changed. Return "" if it would give the run the same batches.

        Log a warning if the batches are the same but `data` has further training examples.
        """
        rows = self.find_rows(data.table)
        current = self.compute_current_manifest(data, rows)
        if not self.manifest.equals(current, self.is_used):
            return describe_changes(self.manifest, current, self.is_used, data.table.take(rows))

        num_extra = len(np.setdiff1d(data.table.find_rows("train"), rows))
        if num_extra:
            log.warning(
                "%d training example(s) are left out, because this run did not start with them.",
                num_extra,
            )
        return ""

    def restore_assignment(self, table: Examples) -> SplitAssignment:
        """Return the run's original train and val rows, in a table whose data has not changed."""
        rows = self.find_rows(table)
        rows_by_split = {split: rows[self.splits == split] for split in ("train", "val")}
        return SplitAssignment(rows_by_split, self.val_from, ", as when the run started")

    def _find_rows_by_name(self, table: Examples) -> np.ndarray | None:
        """Return the table's row for each example's name, or None if a name is missing.

        A name that occurs several times takes its rows in order.
        """
        rows_by_name: dict[object, deque[int]] = defaultdict(deque)
        for row, name in enumerate(table.names):
            rows_by_name[escape_cell(name)].append(row)
        try:
            return np.array([rows_by_name[name].popleft() for name in self.manifest.names], int)
        except IndexError:
            return None


def write_parents(run: RunFolder, parents: Sequence[RunExamples]) -> list[dict[str, Any]]:
    """Copy the ancestors' lists of examples into a run, and return their metadata for run.json.

    The run then knows what its ancestors trained on, even after their folders are deleted.
    """
    return [
        parent.write(run.get_parent_examples_path(generation))
        for generation, parent in enumerate(parents, 1)
    ]


def read_parents(run: RunFolder) -> list[RunExamples]:
    """Read the run's copies of its init_from ancestors' lists of examples, the parent first."""
    return [
        RunExamples.read_file(run.get_parent_examples_path(generation), metadata)
        for generation, metadata in enumerate(run.read_record()["parents"], 1)
    ]
