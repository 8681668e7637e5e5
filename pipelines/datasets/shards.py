"""Several files of records, numbered as one sequence."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pipelines.console.progress import tracked
from pipelines.core.errors import DataError, UserError, caught
from pipelines.datasets.source import Example, Source
from pipelines.formats.folders import entries, one_level_down
from pipelines.formats.tf_example import Features
from pipelines.formats.tfrecords import RecordFile
from pipelines.system import cache_folder, storage

TFRECORD_ENDINGS = (".tfrecords", ".tfrecord", ".tfrecords.gz", ".tfrecord.gz")


class Shards:
    def __init__(self, paths: Sequence[Path], counts: Sequence[int]) -> None:
        self.paths = paths
        self.starts = [0, *itertools.accumulate(counts)]
        self.count = self.starts[-1]

    def locate(self, number: int) -> tuple[int, int]:
        """The shard, and the record within it."""
        shard = bisect.bisect_right(self.starts, number) - 1
        return shard, number - self.starts[shard]

    def where(self, number: int) -> str:
        shard, record = self.locate(number)
        return f"{self.paths[shard]}, record {record}"

    def name(self, number: int) -> str:
        shard, record = self.locate(number)
        return f"{self.paths[shard].name.removesuffix('.gz')}#{record}"

    def source(
        self,
        load: Callable[[int], Example],
        columns: dict[str, np.ndarray] | None = None,
        shapes: dict[str, tuple[int, ...]] | None = None,
    ) -> Source:
        return Source(
            count=self.count,
            load=load,
            name=self.name,
            where=self.where,
            files=lambda number: [self.paths[self.locate(number)[0]]],
            columns=columns or {},
            shapes=shapes or {},
        )


class TFRecordShards(Shards):
    def __init__(self, paths: Sequence[Path], max_bytes: int) -> None:
        self.files = [
            RecordFile(path, max_bytes) for path in tracked(paths, "Indexing", len(paths))
        ]
        super().__init__(paths, [len(file) for file in self.files])

    @classmethod
    def in_folder(cls, root: Path, max_bytes: int) -> "TFRecordShards":
        paths = [path for path in entries(root) if path.name.lower().endswith(TFRECORD_ENDINGS)]
        if not paths:
            raise UserError(
                f"{root} has no *.tfrecords. `pipelines prepare` makes them."
                + one_level_down(root, "*.tfrecord*")
            )
        return cls(paths, max_bytes)

    def scanned(
        self, name: object, read: Callable[[Features], tuple[str, ...]], width: int
    ) -> np.ndarray:
        """[count, width] texts of the records, read once and cached. A bad one's are empty."""

        def of(file: RecordFile) -> np.ndarray:
            def scan(folder: Path) -> None:
                rows = (caught(lambda i: read(Features(file[i])), i) for i in range(len(file)))
                texts = [("",) * width if isinstance(row, DataError) else row for row in rows]
                np.save(folder / "labels.npy", np.array(texts))

            key = storage.digest([file.key, file.max_bytes, name])
            return np.load(cache_folder.cached("indexes", key, scan) / "labels.npy").astype(object)

        return np.concatenate(list(tracked(map(of, self.files), "Reading labels", len(self.files))))

    def features(self, number: int) -> Features:
        shard, record = self.locate(number)
        return Features(self.files[shard][record])
