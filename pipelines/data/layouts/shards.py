"""Files that each hold many examples: TFRecords, tars and CIFAR's binaries."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pipelines.core import DataError, UserError, caught, warn
from pipelines.core.names import SPLITS, some, split_in
from pipelines.core.terminal import tracked
from pipelines.data.examples import Examples, Records, relative, repeated, texts
from pipelines.data.index import FileIndex
from pipelines.data.splits.files import group_by_split
from pipelines.data.splits.stated import Listing
from pipelines.io import cache_folder, storage, webdataset
from pipelines.io.folders import one_level_down
from pipelines.io.tf_example import Features
from pipelines.io.tfrecords import RecordFile

TFRECORD_ENDINGS = (".tfrecords", ".tfrecord", ".tfrecords.gz", ".tfrecord.gz")
ShardsBySplit = Mapping[str | None, Sequence[Path]]  # None is for those that name no split


def list_shards(
    index: FileIndex, groups: ShardsBySplit, open_shard: Callable[[Path], Records]
) -> Listing:
    """Return a row for each record, which is named by its shard and its number there."""
    root, paths = index.root, [path for group in groups.values() for path in group]
    index.claim(paths)
    shards = list(tracked(map(open_shard, paths), "Indexing", len(paths)))
    files, counts = [relative(path, root) for path in paths], list(map(len, shards))
    stems = zip((path.name.removesuffix(".gz") for path in paths), counts, strict=True)
    records = np.concatenate(list(map(np.arange, counts)))
    shown = [
        some([relative(path, root) for path in group], 1) for group in groups.values() if group
    ]
    examples = Examples(
        root=root,
        layout=f"{len(paths):,} file(s) of records: {'; '.join(shown)}",
        names=texts([f"{stem}#{number}" for stem, count in stems for number in range(count)]),
        files=(repeated(files, counts),),
        records=records,
        containers=dict(zip(files, shards, strict=True)),
        places=(repeated([f"{path}, record " for path in paths], counts), records),
    )
    splits = [split for split, group in groups.items() for _ in group]
    return Listing(examples, stated=repeated(splits, counts))


def none_in(root: Path, what: str, pattern: str) -> UserError:
    hint = one_level_down(root, pattern)
    return UserError(f"{root} has no {what}. `pipelines prepare` makes them.{hint}")


def list_tfrecords(index: FileIndex, max_bytes: int) -> Listing:
    """Return the records of all *.tfrecords files in the root and in the folders of splits."""
    folders = [folder for folder in index.subfolders(index.root) if split_in(folder.name)]
    files = (path for folder in (index.root, *folders) for path in index.other_files(folder))
    paths = [path for path in files if path.name.lower().endswith(TFRECORD_ENDINGS)]
    if not paths:
        raise none_in(index.root, "*.tfrecords", "*.tfrecord*")
    groups = group_by_split(paths, index.root)
    return list_shards(index, groups, lambda path: RecordFile(path, max_bytes))


def find_shards(index: FileIndex) -> ShardsBySplit:
    """Return the TFRecords and tars in the root and one level down, by the split in their names."""
    root, groups = index.root, {}
    files = (
        path for folder in (root, *index.subfolders(root)) for path in index.other_files(folder)
    )
    for split, paths in group_by_split(files, root).items():
        if shards := [path for path in paths if _is_shard(path.name.lower(), split)]:
            groups[split] = shards
    if "train" in groups and (unnamed := groups.pop(None, None)):
        cause = f"{len(unnamed)} shard(s) name no split, such as {unnamed[0].name}."
        warn(cause, kind="passed over", where=root)
    return {split: groups[split] for split in (None, *SPLITS) if split in groups}


def _is_shard(name: str, split: str | None) -> bool:
    """ImageNet's shards, such as train-00000-of-01024, have no ending."""
    has_no_ending = "." not in name.removesuffix(".gz").replace(".tfrecord-", "")
    return bool(split and has_no_ending) or name.endswith((*TFRECORD_ENDINGS, *webdataset.ENDINGS))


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
