"""One map from the labels found in the files to the model's slots, for all splits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from pipelines.core.errors import DataError, UserError, report
from pipelines.datasets.source import Source

UNKNOWN = -1  # only while faults are being collected
MOST_REPORTED = 1000


def is_number(label: str) -> bool:
    return label.isascii() and label.isdigit()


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


def with_slots(source: Source, field: str, classes: Sequence[str]) -> Source:
    slots = {name: slot for slot, name in enumerate(classes)}
    labels = source.columns[field].tolist()
    column = np.array([slots.get(str(label), UNKNOWN) for label in labels], np.int32)
    for row in np.flatnonzero(column == UNKNOWN)[:MOST_REPORTED]:
        shown = classes if len(classes) <= 6 else [*classes[:3], "...", classes[-1]]
        cause = (
            f"the {field} {labels[row]} is not one of the {len(classes)} classes "
            f"({', '.join(shown)}). Mend it, or see dataset.num_classes."
        )
        report(DataError(cause, kind="label out of range", where=source.place(row)))
    return replace(source, columns=source.columns | {field: column})
