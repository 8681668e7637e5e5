"""Matches two sets of files by their stems, such as images with masks or inputs with targets."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pipelines.core import DataError, report

# Each file's stem, which may start with folders, and its path.
FilesWithStems = Sequence[tuple[str, Path]]

SUFFIX_START = re.compile(r"[_ .-]|x\d$")
PREFIX_END = re.compile(r"[_ .-]|[A-Za-z](?=\d)")
MAX_SAMPLED_NAMES = 1000  # in which common prefixes and suffixes are looked for
MAX_PREFIXES = 4  # tried for each set of files, including the empty prefix


class Match(NamedTuple):
    """The files that belong to one example. If one is missing, it is None and there is an error."""

    files: tuple[Path | None, ...]
    error: DataError | None = None


class Affixes(NamedTuple):
    """A prefix and a suffix that the names of a set of files have in common. Either may be ""."""

    prefix: str
    suffix: str


def match_files(
    first_files: FilesWithStems, second_files: FilesWithStems, hint: str = ""
) -> list[Match]:
    """Match two sets of files by stem, ignoring a common prefix and suffix such as _mask or x2.

    The complete pairs come first. Each remaining file follows with an error that ends in `hint`.
    """
    first_affixes, second_affixes = _choose_affixes(first_files, second_files)
    first_by_stem = _index_by_stem(first_files, first_affixes)
    second_by_stem = _index_by_stem(second_files, second_affixes)

    def make_error(stem: str, path: Path, partner_affixes: Affixes) -> DataError:
        """Return the error for a file that has no matching file, naming the expected one."""
        partner = partner_affixes.prefix + stem.rpartition("/")[2] + partner_affixes.suffix
        cause = f"it has no matching file named {partner}. Add that file, or remove this one.{hint}"
        return DataError(cause, kind="unmatched file", where=path)

    pairs = []
    unmatched = []
    for stem, path in first_by_stem.items():
        if stem in second_by_stem:
            pairs.append(Match((path, second_by_stem[stem])))
        else:
            unmatched.append(Match((path, None), make_error(stem, path, second_affixes)))
    for stem, path in second_by_stem.items():
        if stem not in first_by_stem:
            unmatched.append(Match((None, path), make_error(stem, path, first_affixes)))
    return pairs + unmatched


def match_to_targets(inputs: FilesWithStems, targets: FilesWithStems) -> list[Match]:
    """Match inputs with targets by stem, allowing several inputs for one target.

    Inputs share a target if all their stems extend a target's stem, as 1_0.8 and 1_0.9 extend 1.
    """
    target_by_stem = dict(targets)

    def find_target(stem: str) -> Path | None:
        """Return the target with the longest stem that this stem extends after a separator."""
        prefixes = [stem[: separator.start()] for separator in re.finditer("[_ -]", stem)]
        for prefix in reversed(prefixes):
            if prefix in target_by_stem:
                return target_by_stem[prefix]
        return None

    if len(inputs) > len(targets) and not any(stem in target_by_stem for stem, _ in inputs):
        matches = [Match((path, find_target(stem))) for stem, path in inputs]
        if all(match.files[1] is not None for match in matches):
            return matches
    return match_files(inputs, targets)


def keep_complete_pairs(matches: list[Match]) -> list[tuple[Path, Path]]:
    """Return the pairs that have both files, and report the error of each file that is alone."""
    pairs = []
    for (first, second), error in matches:
        if first and second:
            pairs.append((first, second))
        elif error:
            report(error)
    return pairs


def _choose_affixes(
    first_files: FilesWithStems, second_files: FilesWithStems
) -> tuple[Affixes, Affixes]:
    """Return the shortest affixes for each set whose removal makes the most stems match."""
    first_stems = {
        affixes: set(_strip_affixes(first_files, affixes))
        for affixes in _find_common_affixes(first_files)
    }
    second_stems = {
        affixes: set(_strip_affixes(second_files, affixes))
        for affixes in _find_common_affixes(second_files)
    }

    def count_matches(choice: tuple[Affixes, Affixes]) -> int:
        """Count the files that pair up under this choice of prefixes and suffixes."""
        return len(first_stems[choice[0]] & second_stems[choice[1]])

    return max(product(first_stems, second_stems), key=count_matches)


def _index_by_stem(files: FilesWithStems, affixes: Affixes) -> dict[str, Path]:
    """Return the files by their stems without the affixes. Report an error for a repeated stem."""
    by_stem: dict[str, Path] = {}
    for stem, (_, path) in zip(_strip_affixes(files, affixes), files, strict=True):
        earlier_path = by_stem.setdefault(stem, path)
        if earlier_path != path:
            cause = f"{earlier_path.name} has the same stem. Remove one."
            report(DataError(cause, kind="unmatched file", where=path))
    return by_stem


def _strip_affixes(files: FilesWithStems, affixes: Affixes) -> list[str]:
    """Return each file's stem, with the affixes removed from its name and its folders kept."""
    prefix, suffix = affixes
    stems = []
    for stem, _ in files:
        folder, slash, name = stem.rpartition("/")
        stems.append(folder + slash + name.removeprefix(prefix).removesuffix(suffix))
    return stems


def _find_common_affixes(files: FilesWithStems) -> list[Affixes]:
    """Return the combinations of a prefix and a suffix that at least half of the names have.

    The shortest come first, starting with no prefix and no suffix.
    """
    step = len(files) // MAX_SAMPLED_NAMES + 1
    names = [stem.rpartition("/")[2] for stem, _ in files[::step]]
    prefix_counts = Counter(
        name[: match.end()] for name in names for match in PREFIX_END.finditer(name)
    )
    suffix_counts = Counter(
        name[match.start() :] for name in names for match in SUFFIX_START.finditer(name, 1)
    )

    def select_common(counts: Counter[str]) -> list[str]:
        """Return "" and the prefixes or suffixes that at least half of the names have."""
        common = [affix for affix, count in counts.items() if 2 * count >= len(names)]
        return ["", *sorted(common, key=len)]

    prefixes = select_common(prefix_counts)[:MAX_PREFIXES]
    suffixes = select_common(suffix_counts)
    return [Affixes(prefix, suffix) for prefix, suffix in product(prefixes, suffixes)]
