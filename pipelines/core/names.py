"""Users' names: the split that one stands for, and a form that can be shown and written."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from pipelines.core.errors import UserError

LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
SPLITS = ("train", "val", "test")
# The one vocabulary for folders, lists, shards and columns.
SPLIT_WORD = re.compile(
    r"(?:^|(?<=[^a-z]))"
    r"(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idation)?)|(?P<test>test(?:ing)?))"
    r"(?:set|data|images|list)?(?=$|[^a-z])"
)
ALSO_VAL = re.compile(
    r"(dev|eval)[ _-]?(set|data|\d+)?"
)  # too common to count inside a longer name


def split_in(name: str) -> str | None:
    """Of `seg_train`, `Training` or `test1`. A name with two, such as train_test, is neither."""
    words = words_of(name)
    found = {match.lastgroup for match in SPLIT_WORD.finditer(words)}
    return found.pop() if len(found) == 1 else "val" if ALSO_VAL.fullmatch(words) else None


def words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def split_named(name: str) -> str | None:
    """Of a name that says nothing else."""
    is_bare = SPLIT_WORD.fullmatch(name.lower()) or ALSO_VAL.fullmatch(name.lower())
    return split_in(name.lower()) if is_bare else None


def closest_named(stems: Mapping[Path, str], split: str, mend: str) -> list[Path]:
    """At most one of them: `val` before `valid`, and that before `val_2024`."""
    exact = [path for path, stem in stems.items() if stem.lower() == split]
    if len(found := exact or [k for k, stem in stems.items() if split_named(stem)] or [*stems]) > 1:
        names = " and ".join(path.name for path in found)
        raise UserError(f"{found[0].parent} has {names}, which could each be {split}. {mend}")
    return found


def shared_length(paths: Sequence[Sequence[str]]) -> int:
    """Return how many parts, such as folders, all these paths begin with alike."""
    columns = zip(*paths, strict=False)
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, columns))


def some(names: Sequence[object], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def numbered_apart(names: Sequence[str], first: int = 0) -> list[str]:
    """Of classes that the data numbers. ImageNet has two called crane."""
    counts = Counter(names)
    return [f"{name} ({at})" if counts[name] > 1 else name for at, name in enumerate(names, first)]


def printable(name: str) -> str:
    """A file name's bytes that are not UTF-8 become escapes, as in caf\\xe9."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def on_one_line(name: str) -> str:
    """For a file of one name a line: what would break the line becomes its escape, too."""
    return LINE_BREAK.sub(lambda found: found[0].encode("unicode_escape").decode(), printable(name))
