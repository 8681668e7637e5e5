"""The layout of shards: files of many examples, such as TFRecords, tars and CIFAR's binaries."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pipelines.core import DataError, UserError, warn
from pipelines.core.names import SPLITS, find_split_in_name, format_list
from pipelines.core.terminal import track_progress
from pipelines.data.examples import (
    Examples,
    Records,
    repeat_values,
    to_object_array,
    to_relative_path,
)
from pipelines.data.index import FileIndex
from pipelines.data.splits.files import group_by_split
from pipelines.data.splits.predefined import Listing
from pipelines.io import cache_folder, storage, webdataset
from pipelines.io.folders import suggest_subfolders
from pipelines.io.tf_example import ExampleFeatures
from pipelines.io.tfrecords import RecordFile

TFRECORD_ENDINGS = (".tfrecords", ".tfrecord", ".tfrecords.gz", ".tfrecord.gz")
SCAN_CACHE_VERSION = 2
# The key None is for shards whose file names do not name a split.
ShardsBySplit = Mapping[str | None, Sequence[Path]]


def list_shards(
    index: FileIndex, groups: ShardsBySplit, open_shard: Callable[[Path], Records]
) -> Listing:
    """List every record of the shards, named by its shard and its index, as in train.tar#7."""
    root = index.root
    paths = [path for group in groups.values() for path in group]
    index.claim(paths)
    shards = list(track_progress(map(open_shard, paths), "Indexing", len(paths)))

    files = [to_relative_path(path, root) for path in paths]
    counts = [len(shard) for shard in shards]
    records = np.concatenate([np.arange(count) for count in counts])
    names = []
    for path, count in zip(paths, counts, strict=True):
        shard_name = path.name.removesuffix(".gz")
        names += [f"{shard_name}#{record_index}" for record_index in range(count)]

    descriptions = [
        format_list([to_relative_path(path, root) for path in group], 1)
        for group in groups.values()
        if group
    ]
    examples = Examples(
        root=root,
        layout=f"{len(paths):,} file(s) of records: {'; '.join(descriptions)}",
        names=to_object_array(names),
        files=(repeat_values(files, counts),),
        records=records,
        containers=dict(zip(files, shards, strict=True)),
        locations=(repeat_values([f"{path}, record " for path in paths], counts), records),
    )
    shard_splits = [split for split, group in groups.items() for _ in group]
    return Listing(examples, annotated_splits=repeat_values(shard_splits, counts))


def make_no_shards_error(root: Path, description: str, pattern: str) -> UserError:
    """Return the error for a root with no shards, naming subfolders with files like `pattern`."""
    hint = suggest_subfolders(root, pattern)
    return UserError(f"{root} has no {description}. `pipelines prepare` makes them.{hint}")


def list_tfrecords(index: FileIndex, max_bytes: int) -> Listing:
    """List the records of all TFRecord files in the root and in folders named after a split."""
    split_folders = [
        folder for folder in index.list_subfolders(index.root) if find_split_in_name(folder.name)
    ]
    paths = [
        path
        for folder in (index.root, *split_folders)
        for path in index.list_other_files(folder)
        if path.name.lower().endswith(TFRECORD_ENDINGS)
    ]
    if not paths:
        raise make_no_shards_error(index.root, "*.tfrecords", "*.tfrecord*")

    groups = group_by_split(paths, index.root)
    return list_shards(index, groups, lambda path: RecordFile(path, max_bytes))


def find_shards(index: FileIndex) -> ShardsBySplit:
    """Return the TFRecords and tars in the root and one level down, by the split in their names.

    If some are named train, those that name no split are ignored with a warning.
    """
    folders = [index.root, *index.list_subfolders(index.root)]
    files = [path for folder in folders for path in index.list_other_files(folder)]

    groups = {}
    for split, paths in group_by_split(files, index.root).items():
        shards = [path for path in paths if _is_shard(path.name.lower(), split)]
        if shards:
            groups[split] = shards

    if "train" in groups and None in groups:
        ignored = groups.pop(None)
        cause = f"not used: {len(ignored)} shard(s) name no split, such as {ignored[0].name}."
        warn(cause, kind="passed over", where=index.root)
    return {split: groups[split] for split in (None, *SPLITS) if split in groups}


def _is_shard(name: str, split: str | None) -> bool:
    """Return whether a lower-case file name is that of a TFRecord or a tar."""
    if name.endswith((*TFRECORD_ENDINGS, *webdataset.TAR_EXTENSIONS)):
        return True
    # ImageNet's shards, such as train-00000-of-01024, have no extension.
    has_extension = "." in name.removesuffix(".gz").replace(".tfrecord-", "")
    return split is not None and not has_extension


def read_features(table: Examples, row: int) -> ExampleFeatures:
    """Read a row's record from its TFRecord file, and return its tf.train.Example features."""
    return ExampleFeatures(table.containers[table.files[0][row]][table.get_record_index(row)])


def scan_records(
    file: RecordFile,
    cache_name: object,
    read: Callable[[ExampleFeatures], tuple[str, ...]],
    num_values: int,
) -> np.ndarray:
    """Return the [num_values, records] strings that `read` gives for a file, and cache them.

    `cache_name` must identify `read`. A bad record gives empty strings.
    """

    def write_cache(folder: Path) -> None:
        """Read every record's text values, and save them as JSON. A bad record's are empty."""
        rows = []
        for record_index in range(len(file)):
            try:
                rows.append(read(ExampleFeatures(file[record_index])))
            except DataError:
                rows.append(("",) * num_values)
        (folder / "texts.json").write_text(json.dumps(rows))

    key = storage.compute_digest([file.key, file.max_bytes, cache_name, SCAN_CACHE_VERSION])
    folder = cache_folder.get_or_build_entry("indexes", key, write_cache)
    return np.array(json.loads((folder / "texts.json").read_bytes()), object).T


def fill_empty_labels(labels: np.ndarray, default: str = "") -> np.ndarray:
    """Replace the empty labels of bad records with the first valid label, or else with `default`.

    A bad record fails when it is loaded. Until then, its empty label must not count as a class.
    """
    replacement = next((label for label in labels if label), default)
    return np.where(labels == "", to_object_array([replacement]), labels)
