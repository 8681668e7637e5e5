"""Choosing the lists, tables or shards of each split by their file names."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from pipelines.core.names import closest_named, split_in


def group_by_split(paths: Iterable[Path], root: Path) -> dict[str | None, list[Path]]:
    """Group files by the split in their name, or else in their folder's. None is for neither."""
    groups = defaultdict(list)
    for path in paths:
        by_folder = split_in(path.parent.name) if path.parent != root else None
        groups[split_in(path.name) or split_in(path.stem) or by_folder].append(path)
    return dict(groups)


def choose_tables(
    paths: Iterable[Path], root: Path, remedy: Callable[[str], str], settled: Container[str] = ()
) -> dict[str | None, list[Path]]:
    """Group tables by split, and keep the closest name where several could be one split's.

    `remedy` gives the advice for a split that stays in doubt. The `settled` ones are not chosen.
    """
    groups = group_by_split(paths, root)
    for split, tables in groups.items():
        if split and split not in settled and not are_one_table(tables):
            groups[split] = closest_named(
                {path: path.stem for path in tables}, split, remedy(split)
            )
    return groups


def are_one_table(paths: list[Path]) -> bool:
    """Return whether the names differ only in their numbers, as those of shards do."""
    return len({re.sub(r"(-of-\d+-\w+|\d+)", "", path.name) for path in paths}) == 1
