"""Assigns lists, tables and shards to splits by their file names."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

from pipelines.core.names import choose_path_for_split, find_split_in_name

# The parts that differ between the shards of one table, as in train-00001-of-00004-3f9a.parquet.
SHARD_NUMBERING = re.compile(r"(-of-\d+-\w+|\d+)")


def group_by_split(paths: Iterable[Path], root: Path) -> dict[str | None, list[Path]]:
    """Group files by the split in their name, or else in their folder's name, or else as None."""
    groups = defaultdict(list)
    for path in paths:
        split = find_split_in_name(path.name) or find_split_in_name(path.stem)
        if split is None and path.parent != root:
            split = find_split_in_name(path.parent.name)
        groups[split].append(path)
    return dict(groups)


def choose_tables(
    paths: Iterable[Path], root: Path, configured_splits: Container[str] = ()
) -> dict[str | None, list[Path]]:
    """Group tables by split, and keep the best-named one where several could be the same split.

    A tie raises an error. No choice is made for `configured_splits`, whose tables a setting names.
    """
    groups = group_by_split(paths, root)
    for split, tables in groups.items():
        if split and split not in configured_splits and not are_shards_of_one_table(tables):
            stems = {path: path.stem for path in tables}
            groups[split] = choose_path_for_split(
                stems, split, f"Choose with dataset.{split}_list."
            )
    return groups


def are_shards_of_one_table(paths: list[Path]) -> bool:
    """Return whether there is at least one file, and all names differ only in their numbers."""
    return len({SHARD_NUMBERING.sub("", path.name) for path in paths}) == 1
