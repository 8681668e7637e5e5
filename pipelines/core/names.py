"""Helpers for names in users' data: finding the split that a name means, and formatting names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pipelines.core.errors import UserError

LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
SPLITS = ("train", "val", "test")
# Folders, lists, shards and columns all use this one pattern. Each group is named after its split.
SPLIT_WORD = re.compile(
    r"(?:^|(?<=[^a-z]))"
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idation)?)|(?P<test>test(?:ing)?))"
    r"(?:set|data|images|list)?(?=$|[^a-z])"
)
# These mean val only as a whole name, because they are too common inside longer names.
VAL_ALIAS = re.compile(r"(dev|eval)[ _-]?(set|data|\d+)?")


def find_split_in_name(name: str) -> str | None:
    """Return the split that a name such as `seg_train`, `Training` or `test1` mentions.

    Return None if the name mentions no split, or several, as `train_test` does.
    """
    words = to_lowercase_words(name)
    splits = {match.lastgroup for match in SPLIT_WORD.finditer(words)}
    if len(splits) == 1:
        return splits.pop()
    if VAL_ALIAS.fullmatch(words):
        return "val"
    return None


def to_lowercase_words(name: str) -> str:
    """Return a name in lower case, with a space between its camel-case words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def parse_split_name(name: str) -> str | None:
    """Return the split that a whole name means, such as val for `Validation`.

    Return None if the name has any other word, as `seg_train` does.
    """
    lowercase = name.lower()
    if SPLIT_WORD.fullmatch(lowercase) or VAL_ALIAS.fullmatch(lowercase):
        return find_split_in_name(lowercase)
    return None


def choose_path_for_split(stems: Mapping[Path, str], split: str, remedy: str) -> list[Path]:
    """Return the path whose stem names a split best, in a list that is empty if there are no paths.

    `val` is preferred to `valid`, and `valid` to `val_2024`. A tie raises a `UserError` whose
    message ends with `remedy`.
    """
    paths = [path for path, stem in stems.items() if stem.lower() == split]
    if not paths:
        paths = [path for path, stem in stems.items() if parse_split_name(stem)]
    if not paths:
        paths = list(stems)

    if len(paths) > 1:
        names = " and ".join(path.name for path in paths)
        raise UserError(f"{paths[0].parent} has {names}, which could each be {split}. {remedy}")
    return paths


def count_common_parts(paths: Sequence[Sequence[str]]) -> int:
    """Count the leading parts, such as folders, that all these paths have in common."""
    count = 0
    for parts in zip(*paths, strict=False):
        if len(set(parts)) != 1:
            break
        count += 1
    return count


def format_list(names: Sequence[object], max_shown: int = 5) -> str:
    """Join the first few names with commas and count the rest, as in "a, b and 3 more"."""
    text = ", ".join(map(str, names[:max_shown]))
    if len(names) > max_shown:
        text += f" and {len(names) - max_shown:,} more"
    return text


def disambiguate_names(names: Sequence[str], first_index: int = 0) -> list[str]:
    """Append the class index to each class name that occurs more than once, as in "crane (134)".

    This is for data that numbers its classes. ImageNet has two classes called crane.
    """
    counts = Counter(names)
    return [
        f"{name} ({index})" if counts[name] > 1 else name
        for index, name in enumerate(names, first_index)
    ]


def to_printable(name: str) -> str:
    """Escape the bytes of a file name that are not valid UTF-8, as in caf\\xe9."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def to_single_line(name: str) -> str:
    """Escape a name's line breaks and invalid UTF-8, for a file that has one name on each line."""
    return LINE_BREAK.sub(
        lambda match: match[0].encode("unicode_escape").decode(), to_printable(name)
    )


def format_tags(vector: Iterable[float], tag_names: Sequence[str]) -> str:
    """Return the names of the tags whose values are above 0.5, joined by semicolons."""
    return "; ".join(name for name, value in zip(tag_names, vector, strict=True) if value > 0.5)
