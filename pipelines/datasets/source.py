"""A user's own dataset gives a `Source` of functions for each split. Here they become a table."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import numpy as np

from pipelines.core import Example, UserError
from pipelines.core.names import SPLITS
from pipelines.datasets.examples import Examples, relative, repeated, texts
from pipelines.io.folders import EXTENSIONS


@dataclass(frozen=True, kw_only=True)
class Source:
    """One split of a dataset. Every function takes an example's number."""

    count: int
    # uint8 [height, width, channels] images, and the float32 fields of `shapes`.
    load: Callable[[int], Example]
    # The same wherever the root is; the held-out part is chosen by it.
    name: Callable[[int], str]
    # What `load` reads, so that a change is noticed.
    files: Callable[[int], Sequence[str | Path]]
    # Whatever else `load` depends on, such as points that came from a list.
    given: Callable[[int], bytes] = lambda number: b""
    # For messages; the name by default.
    where: Callable[[int], str] | None = None
    # The fields known without loading, one row an example. Classes are given as found.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Where the data states them: a label's classes in order, or the names of a vector's entries.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Each example's group, where dataset.group_column names a column rather than a pattern.
    groups: np.ndarray | None = None


class Sources:
    """Loads the rows of the table that it makes."""

    def __init__(self, given: Mapping[str, Source]) -> None:
        if "train" not in given:
            raise UserError(f"A dataset's `read` must give train, and it gave {', '.join(given)}.")
        self.sources = {split: given[split] for split in SPLITS if split in given}

    def load_example(self, examples: Examples, row: int) -> Example:
        assert examples.records is not None
        return self.sources[examples.splits[row]].load(int(examples.records[row]))

    def examples(self, root: Path, layout: str) -> Examples:
        sources = {k: each for k, each in self.sources.items() if each.count} or self.sources
        rows = [(source, number) for source in sources.values() for number in range(source.count)]
        names = texts([source.name(number) for source, number in rows])
        files = [[relative(os.path.abspath(f), root) for f in each.files(n)] for each, n in rows]
        common = _common_files(names, files)
        own = ([file for file in each if file not in common] for each in files)
        places = texts([(source.where or source.name)(number) for source, number in rows])
        train = self.sources["train"]
        for split, source in sources.items():
            if lacking := train.columns.keys() - source.columns.keys():
                raise UserError(f"The {split} Source lacks train's column {lacking.pop()}.")
        counts, parts = [source.count for source in sources.values()], list(sources.values())
        groups = [np.full(s.count, "") if s.groups is None else s.groups for s in parts]
        return Examples(
            root=root,
            layout=layout,
            names=names,
            splits=repeated(list(sources), counts),
            files=tuple(map(texts, zip_longest(*own, fillvalue=""))),
            common_files=tuple(sorted(common)),
            records=np.array([number for _, number in rows], int),
            given=texts([source.given(number) for source, number in rows]),
            columns={k: np.concatenate([s.columns[k] for s in parts]) for k in train.columns},
            shapes=train.shapes,
            classes=train.classes,
            groups=None if train.groups is None else np.concatenate(groups, dtype=object),
            places=(places, repeated([""], [len(rows)])),
        )


def as_source(examples: Examples, load: Callable[[Examples, int], Example]) -> Source:
    """For a subclass of a built-in dataset, whose `read` starts from its parent's."""
    given = None if examples.containers else examples.given
    context = repr(examples.context).encode() * bool(examples.context and not examples.containers)
    return Source(
        count=len(examples),
        load=lambda row: load(examples, row),
        name=examples.names.__getitem__,
        files=lambda row: [examples.path(row, part) for part in range(len(examples.files))],
        given=lambda row: context if given is None else bytes(given[row]),
        where=examples.where,
        columns=examples.columns,
        shapes=examples.shapes,
        classes=examples.classes,
        groups=examples.groups,
    )


def _common_files(names: np.ndarray, files: list[list[str]]) -> set[str]:
    """Tables and archives, which hold many examples. Those that share an image are related."""
    pairs = {(name, file) for name, own in zip(names, files, strict=True) for file in own}
    readers, everyone = Counter(file for _, file in pairs), len(set(names))
    shared = (file for file, count in readers.items() if count > 1)
    return {f for f in shared if readers[f] == everyone or not f.lower().endswith(EXTENSIONS)}
