"""Matching the files of two sides by their stems."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from pipelines.core import DataError, report

Pair = tuple[Path, Path]
Files = Sequence[tuple[str, Path]]  # each with its stem, which may start with folders
SUFFIX_START = re.compile(r"[_ .-]|x\d$")
PREFIX_END = re.compile(r"[_ .-]|[A-Za-z](?=\d)")


def matched(first: Files, second: Files, mend: str = "") -> list[Pair]:
    """Either side may have a prefix and a suffix that most of it shares, such as _mask or x2."""
    sides = (first, second)
    readings = [{own: set(_bare(each, *own)) for own in _usual_affixes(each)} for each in sides]
    affixes = max(product(*readings), key=lambda k: len(readings[0][k[0]] & readings[1][k[1]]))
    keyed: list[dict[str, Path]] = [{}, {}]
    for found, files, own in zip(keyed, sides, affixes, strict=True):
        for stem, (_, path) in zip(_bare(files, *own), files, strict=True):
            if found.setdefault(stem, path) != path:
                cause = f"{found[stem].name} has the same stem. Remove one."
                report(DataError(cause, kind="unmatched file", where=path))
    for side, other in ((0, 1), (1, 0)):
        for stem in (stem for stem in keyed[side] if stem not in keyed[other]):
            partner = stem.rpartition("/")[2].join(affixes[other])
            cause = f"it has no partner named {partner}. Add that, or remove this.{mend}"
            report(DataError(cause, kind="unmatched file", where=keyed[side][stem]))
    return [(path, keyed[1][stem]) for stem, path in keyed[0].items() if stem in keyed[1]]


def matched_to_sources(first: Files, second: Files) -> list[Pair]:
    """As `matched`, or where several inputs begin with their one target's stem, as 1_0.9 with 1."""
    targets = dict(second)

    def target_of(stem: str) -> Path | None:
        starts = [stem[: found.start()] for found in re.finditer("[_ -]", stem)]
        return next((targets[start] for start in reversed(starts) if start in targets), None)

    if len(first) > len(second) and targets.keys().isdisjoint(dict(first)):
        pairs = [(path, found) for stem, path in first if (found := target_of(stem))]
        if len(pairs) == len(first):
            return pairs
    return matched(first, second)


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
