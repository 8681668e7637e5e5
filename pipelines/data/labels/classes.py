"""One map from the labels found in the files to the model's slots, for all splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.core.errors import MOST_REPORTED, DataError, UserError, report
from pipelines.core.names import some
from pipelines.data.examples import Examples, texts

UNKNOWN = -1  # only while faults are being collected


def is_number(label: str) -> bool:
    return label.isascii() and label.isdigit() and len(label) < 100  # `int` has a limit.


def ordered_classes(labels: Iterable[object], count: int | None) -> list[str]:
    """Numbers by value, names by spelling. `count` fixes how many there are."""
    found = {str(label) for label in set(labels)}
    if not all(map(is_number, found)):
        if count is not None and len(found) > count:
            raise UserError(f"The data has {len(found)} classes; dataset.num_classes is {count}.")
        return sorted(found)
    if count is None:
        return sorted(found, key=lambda label: (int(label), label))
    spelling = {int(label): label for label in sorted(found)}
    first = int(0 not in spelling and count in spelling)
    return [spelling.get(number, str(number)) for number in range(first, first + count)]


def one_spelling(names: Sequence[str], wish: str | None, root: Path) -> dict[str, str]:
    """CAT beside cat is refused, unless they are to be merged. A and a may be two letters.

    Returns what each name becomes, or nothing if none changes.
    """
    spellings = defaultdict(list)
    for name in names if wish != "keep" else ():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(". \0")
        spellings[re.sub(r"(?<=\w)[\s_-]+", " ", plain) if plain[1:] else name].append(name)
    if not (alike := [each for each in spellings.values() if each[1:]]):
        return {}
    if wish is None:
        shown = some([" and ".join(map(repr, each)) for each in alike])
        mend = "Set dataset.similar_classes=merge if they are one class, or keep if they are not."
        cause = f"the classes {shown} differ only in spelling. {mend}"
        report(DataError(cause, kind="similar classes", where=root))
    # The shortest, in lower case if there is one, so that it does not depend on the counts.
    ordered = (sorted(each, key=lambda k: (len(k), k.swapcase())) for each in spellings.values())
    return {name: each[0] for each in ordered for name in each}


def spelled_alike(table: Examples, field: str, wish: str | None) -> Examples:
    column = table.columns[field]
    names = table.classes[field] if column.ndim == 2 else sorted(map(str, set(column.tolist())))
    if not (chosen := one_spelling(names, wish, table.root)):
        return table
    if column.ndim == 1:
        return table.with_columns(**{field: texts([chosen[str(name)] for name in column])})
    kept = [name for name in names if chosen[name] == name]
    joined = np.stack([column[:, [chosen[k] == name for k in names]].max(1) for name in kept], 1)
    return replace(table.with_columns(**{field: joined}), classes={field: tuple(kept)})


def with_slots(table: Examples, field: str, classes: Sequence[str]) -> Examples:
    slots, labels = {name: slot for slot, name in enumerate(classes)}, table.columns[field].tolist()
    # A run's class 1 is also the label 01, since earlier releases spelled a list's numbers plainly.
    by_value = {int(name): slot for name, slot in slots.items() if is_number(name)}
    known = {}
    for label in set(labels):
        same_number = by_value.get(int(str(label)), UNKNOWN) if is_number(str(label)) else UNKNOWN
        known[label] = slots.get(str(label), same_number)
    column = np.fromiter(map(known.__getitem__, labels), np.int32, len(labels))
    for row in np.flatnonzero(column == UNKNOWN)[:MOST_REPORTED]:
        shown = classes if len(classes) <= 6 else [*classes[:3], "...", classes[-1]]
        cause = (
            f"the {field} {labels[row]} is not one of the {len(classes)} classes "
            f"({', '.join(shown)}). Mend it, or see dataset.num_classes."
        )
        report(table.fault(row, cause, "label out of range"))
    return table.with_columns(**{field: column})


def with_entries(table: Examples, field: str, names: Sequence[str], may_lack: bool) -> Examples:
    """A vector field in the order that a run was trained with."""
    own = table.classes[field]
    if odd := (set(own) - set(names) if may_lack else set(own) ^ set(names)):
        raise UserError(f"Only one of this data and the run has the {field} {min(odd)}.")
    column = np.zeros((len(table), len(names)), table.columns[field].dtype)
    column[:, [names.index(name) for name in own]] = table.columns[field]
    return replace(table.with_columns(**{field: column}), classes={field: tuple(names)})


def seem_several_each(labels: Collection[str]) -> bool:
    """Whether these different labels are combinations of fewer, as `haze water` and `haze` are."""
    separator = next((each for each in "|;," if any(each in label for label in labels)), None)
    sets = {frozenset(part.strip() for part in label.split(separator)) for label in labels}
    several = [each for each in sets if len(each) > 1]
    grown = sum(
        any(each - {part} in sets or frozenset([part]) in sets for part in each) for each in several
    )
    outnumber = len(sets) > len(frozenset().union(*sets))
    are_lists = separator is not None or len(set(map(len, sets))) > 1
    return (outnumber and are_lists) or (grown > 1 and 2 * grown >= len(several))
