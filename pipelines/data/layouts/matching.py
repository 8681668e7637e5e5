"""Matching the files of two sides by their stems."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pipelines.core import DataError, report

Files = Sequence[tuple[str, Path]]  # each with its stem, which may start with folders
SUFFIX_START = re.compile(r"[_ .-]|x\d$")
PREFIX_END = re.compile(r"[_ .-]|[A-Za-z](?=\d)")


class Match(NamedTuple):
    """A file of each side. Where one has no partner, the other is None and there is an error."""

    files: tuple[Path | None, ...]
    error: DataError | None = None


def match_files(first: Files, second: Files, remedy: str = "") -> list[Match]:
    """Match two sides by stem. Either may have a usual prefix and suffix, such as _mask or x2."""
    sides = (first, second)
    readings = [{own: set(_bare(side, *own)) for own in _usual_affixes(side)} for side in sides]
    affixes = max(product(*readings), key=lambda k: len(readings[0][k[0]] & readings[1][k[1]]))
    by_stem: list[dict[str, Path]] = [{}, {}]
    unmatched = []

    def add_unmatched(side: int, path: Path, cause: str) -> None:
        error = DataError(cause, kind="unmatched file", where=path)
        unmatched.append(Match((None, path) if side else (path, None), error))

    for side, files in enumerate(sides):
        for stem, (_, path) in zip(_bare(files, *affixes[side]), files, strict=True):
            if (earlier := by_stem[side].setdefault(stem, path)) != path:
                cause = f"{earlier.name} has the same stem. Remove one."
                report(DataError(cause, kind="unmatched file", where=path))
    for side, other in ((0, 1), (1, 0)):
        for stem, path in by_stem[side].items():
            if stem not in by_stem[other]:
                partner = stem.rpartition("/")[2].join(affixes[other])
                cause = f"it has no partner named {partner}. Add that, or remove this.{remedy}"
                add_unmatched(side, path, cause)
    firsts, seconds = by_stem
    pairs = [Match((path, seconds[stem])) for stem, path in firsts.items() if stem in seconds]
    return pairs + unmatched


def match_to_targets(inputs: Files, targets: Files) -> list[Match]:
    """As `match_files`, or where several inputs begin with one target's stem, as 1_0.9 with 1."""
    by_stem = dict(targets)

    def target_of(stem: str) -> Path | None:
        starts = [stem[: separator.start()] for separator in re.finditer("[_ -]", stem)]
        return next((by_stem[start] for start in reversed(starts) if start in by_stem), None)

    if len(inputs) > len(targets) and by_stem.keys().isdisjoint(dict(inputs)):
        pairs = [Match((path, target)) for stem, path in inputs if (target := target_of(stem))]
        if len(pairs) == len(inputs):
            return pairs
    return match_files(inputs, targets)


def only_pairs(matches: list[Match]) -> list[tuple[Path, Path]]:
    """Return the matched files, and report each file that has no partner."""
    pairs = []
    for (first, second), error in matches:
        if first and second:
            pairs.append((first, second))
        elif error:
            report(error)
    return pairs


def _bare(files: Files, prefix: str, suffix: str) -> list[str]:
    parts = (stem.rpartition("/") for stem, _ in files)
    return [a + b + name.removeprefix(prefix).removesuffix(suffix) for a, b, name in parts]


def _usual_affixes(files: Files) -> list[tuple[str, str]]:
    """Shortest first, from none."""
    names = [stem.rpartition("/")[2] for stem, _ in files[:: len(files) // 1000 + 1]]
    starts = Counter(name[: m.end()] for name in names for m in PREFIX_END.finditer(name))
    ends = Counter(name[m.start() :] for name in names for m in SUFFIX_START.finditer(name, 1))
    usual = ([k for k, count in each.items() if 2 * count >= len(names)] for each in (starts, ends))
    prefixes, suffixes = (["", *sorted(each, key=len)] for each in usual)
    return list(product(prefixes[:4], suffixes))
