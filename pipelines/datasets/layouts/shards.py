"""Files that each hold many examples: TFRecords, tars and CIFAR's binaries."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pipelines.core import DataError, UserError, caught, warn
from pipelines.core.names import SPLITS, split_in
from pipelines.core.terminal import tracked
from pipelines.datasets.examples import Examples, Records, relative, repeated, texts
from pipelines.io import cache_folder, storage, webdataset
from pipelines.io.folders import entries, one_level_down, subfolders
from pipelines.io.tf_example import Features
from pipelines.io.tfrecords import RecordFile

TFRECORD_ENDINGS = (".tfrecords", ".tfrecord", ".tfrecords.gz", ".tfrecord.gz")


def of_shards(
    root: Path, found: Mapping[str, Sequence[Path]], opened: Callable[[Path], Records]
) -> Examples:
    """From each split's shards. An example is named by its shard and its number there."""
    splits = [split for split, each in found.items() for _ in each]
    paths = [path for each in found.values() for path in each]
    shards = list(tracked(map(opened, paths), "Indexing", len(paths)))
    files, counts = [relative(path, root) for path in paths], list(map(len, shards))
    stems = zip((path.name.removesuffix(".gz") for path in paths), counts, strict=True)
    records = np.concatenate(list(map(np.arange, counts)))
    shown = (relative(own[0], root) + ", ..." * bool(own[1:]) for own in found.values() if own)
    return Examples(
        root=root,
        layout=f"{len(paths):,} file(s) of records: {'; '.join(shown)}",
        names=texts([f"{stem}#{number}" for stem, count in stems for number in range(count)]),
        splits=repeated(splits, counts),
        files=(repeated(files, counts),),
        records=records,
        containers=dict(zip(files, shards, strict=True)),
        places=(repeated([f"{path}, record " for path in paths], counts), records),
    )


def none_in(root: Path, what: str, pattern: str) -> UserError:
    hint = one_level_down(root, pattern)
    return UserError(f"{root} has no {what}. `pipelines prepare` makes them.{hint}")


def tfrecords_in(root: Path, max_bytes: int) -> Examples:
    paths = [path for path in entries(root) if path.name.lower().endswith(TFRECORD_ENDINGS)]
    if not paths:
        raise none_in(root, "*.tfrecords", "*.tfrecord*")
    return of_shards(root, {"train": paths}, lambda path: RecordFile(path, max_bytes))


def shards_by_split(root: Path) -> dict[str, list[Path]]:
    """By the split in a file's name or its folder's. Where none has any, all are train."""
    found: dict[str | None, list[Path]] = defaultdict(list)
    for folder in (root, *subfolders(root)):
        for path in filter(Path.is_file, entries(folder)):
            name = path.name.lower()
            split = split_in(path.name) or (split_in(folder.name) if folder != root else None)
            is_bare = split and "." not in name.removesuffix(".gz").replace(".tfrecord-", "")
            if is_bare or name.endswith((*TFRECORD_ENDINGS, *webdataset.ENDINGS)):
                found[split].append(path)
    if (unnamed := found.pop(None, [])) and "train" in found:
        cause = f"{len(unnamed)} shard(s) name no split, such as {unnamed[0].name}."
        warn(cause, kind="passed over", where=root)
    elif unnamed:
        found["train"] = unnamed
    return {split: found[split] for split in SPLITS if split in found}


def features_of(table: Examples, row: int) -> Features:
    return Features(table.containers[table.files[0][row]][table.record(row)])


def scanned(
    file: RecordFile, name: object, read: Callable[[Features], tuple[str, ...]], width: int
) -> np.ndarray:
    """[width, records] texts, read once and cached. A bad record's are empty."""

    def scan(folder: Path) -> None:
        rows = (caught(lambda i: read(Features(file[i])), i) for i in range(len(file)))
        found = [("",) * width if isinstance(row, DataError) else row for row in rows]
        (folder / "texts.json").write_text(json.dumps(found))

    key = storage.digest([file.key, file.max_bytes, name, 2])
    folder = cache_folder.cached("indexes", key, scan)
    return np.array(json.loads((folder / "texts.json").read_bytes()), object).T


def without_gaps(labels: np.ndarray, otherwise: str = "") -> np.ndarray:
    """A bad record fails when it is loaded. Until then it must not pass for a new class."""
    return np.where(labels == "", texts([next(filter(None, labels), otherwise)]), labels)
