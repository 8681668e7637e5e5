"""Mapping the labels in the files to the model's class indices, with one map for all splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.core.errors import MAX_REPORTED_ERRORS, DataError, UserError, report
from pipelines.core.names import format_list
from pipelines.data.examples import Examples, to_object_array

# The class index of a bad label. It occurs only while errors are being collected.
UNKNOWN_CLASS = -1


def is_number(label: str) -> bool:
    """Return whether a label is a whole number of only ASCII digits, with no sign."""
    return label.isascii() and label.isdigit() and len(label) < 100  # `int` has a length limit.


def sort_class_names(labels: Iterable[object], num_classes: int | None) -> list[str]:
    """Return the distinct labels as class names: sorted by value if all are numbers, else as text.

    With `num_classes`, numbers become that many consecutive classes, from 0 or from 1. If there
    are more names than `num_classes`, a `UserError` is raised.
    """
    names = {str(label) for label in set(labels)}
    if not all(map(is_number, names)):
        if num_classes is not None and len(names) > num_classes:
            raise UserError(
                f"The data has {len(names)} classes; dataset.num_classes is {num_classes}."
            )
        return sorted(names)
    if num_classes is None:
        return sorted(names, key=lambda name: (int(name), name))

    names_by_value = {int(name): name for name in sorted(names)}
    counts_from_one = 0 not in names_by_value and num_classes in names_by_value
    start = 1 if counts_from_one else 0
    return [names_by_value.get(value, str(value)) for value in range(start, start + num_classes)]


def choose_spellings(names: Sequence[str], setting: str | None, root: Path) -> dict[str, str]:
    """Return the name that each class is merged into, such as cat for CAT, or {} if none changes.

    `setting` is dataset.similar_classes. If it is None, similar names are reported as an error.
    """
    if setting == "keep":
        return {}

    names_by_key = defaultdict(list)
    for name in names:
        names_by_key[compute_spelling_key(name)].append(name)
    similar_groups = [group for group in names_by_key.values() if len(group) > 1]
    if not similar_groups:
        return {}

    if setting is None:
        examples = format_list([" and ".join(map(repr, group)) for group in similar_groups])
        cause = (
            f"the classes {examples} differ only in spelling. Set dataset.similar_classes=merge if "
            "they are one class, or keep if they are not."
        )
        report(DataError(cause, kind="similar classes", where=root))

    spellings: dict[str, str] = {}
    for group in names_by_key.values():
        # The shortest wins, and then lower case, so that the choice does not depend on the counts.
        preferred_name = min(group, key=lambda name: (len(name), name.swapcase()))
        spellings |= dict.fromkeys(group, preferred_name)
    return spellings


def compute_spelling_key(name: str) -> str:
    """Return a key that is equal for names which differ only in case, separators or a final dot."""
    key = unicodedata.normalize("NFKC", name).casefold().rstrip(". \0")
    if len(key) <= 1:  # "A" and "a" may be two classes of letters.
        return name
    return re.sub(r"(?<=\w)[\s_-]+", " ", key)


def merge_similar_classes(table: Examples, field: str, setting: str | None) -> Examples:
    """Return the table with a field's classes or tags merged where they differ only in spelling.

    `setting` is dataset.similar_classes, as in `choose_spellings`.
    """
    column = table.columns[field]  # class names, or multi-hot [rows, tags]
    names = table.classes[field] if column.ndim == 2 else sorted(map(str, set(column.tolist())))
    spellings = choose_spellings(names, setting, table.root)
    if not spellings:
        return table
    if column.ndim == 1:
        return table.with_columns(
            **{field: to_object_array([spellings[str(name)] for name in column])}
        )

    merged_names = [name for name in names if spellings[name] == name]
    merged_columns = []
    for merged_name in merged_names:
        is_variant = [spellings[name] == merged_name for name in names]
        merged_columns.append(column[:, is_variant].max(axis=1))
    table = table.with_columns(**{field: np.stack(merged_columns, axis=1)})
    return replace(table, classes={field: tuple(merged_names)})


def encode_labels(table: Examples, field: str, classes: Sequence[str]) -> Examples:
    """Return the table with a field's labels as int32 indices into `classes`, reporting others."""
    labels = table.columns[field].tolist()
    indices_by_name = {name: index for index, name in enumerate(classes)}
    # The label 01 also matches a run's class 1, because earlier releases dropped leading zeros.
    indices_by_value = {
        int(name): index for name, index in indices_by_name.items() if is_number(name)
    }

    indices_by_label = {}
    for label in set(labels):
        name = str(label)
        if name in indices_by_name:
            indices_by_label[label] = indices_by_name[name]
        elif is_number(name):
            indices_by_label[label] = indices_by_value.get(int(name), UNKNOWN_CLASS)
        else:
            indices_by_label[label] = UNKNOWN_CLASS
    column = np.fromiter(map(indices_by_label.__getitem__, labels), np.int32, len(labels))

    for row in np.flatnonzero(column == UNKNOWN_CLASS)[:MAX_REPORTED_ERRORS]:
        shown_classes = classes if len(classes) <= 6 else [*classes[:3], "...", classes[-1]]
        cause = (
            f"the {field} {labels[row]} is not one of the {len(classes)} classes "
            f"({', '.join(shown_classes)}). Fix it, or see dataset.num_classes."
        )
        report(table.make_error(row, cause, "label out of range"))
    return table.with_columns(**{field: column})


def reorder_vector_field(
    table: Examples, field: str, trained_names: Sequence[str], allow_missing: bool
) -> Examples:
    """Return the table with a field's tags or values in the order that a run was trained with.

    Raises a `UserError` if the data has a name that the run lacks. A name that only the run has is
    an error too, unless `allow_missing` is true, and then its column is zeros.
    """
    data_names = table.classes[field]
    unmatched_names = set(data_names) - set(trained_names)
    if not allow_missing:
        unmatched_names |= set(trained_names) - set(data_names)
    if unmatched_names:
        raise UserError(
            f"The data and the run differ: only one of them has the {field} {min(unmatched_names)}."
        )

    column = np.zeros((len(table), len(trained_names)), table.columns[field].dtype)
    column[:, [trained_names.index(name) for name in data_names]] = table.columns[field]
    return replace(table.with_columns(**{field: column}), classes={field: tuple(trained_names)})


def is_likely_multilabel(labels: Collection[str]) -> bool:
    """Return whether distinct labels look like combinations of tags, as `haze water` and `haze`."""
    separator = next((mark for mark in "|;," if any(mark in label for label in labels)), None)
    tag_sets = {frozenset(tag.strip() for tag in label.split(separator)) for label in labels}

    # Combinations can outnumber the tags that they are made of.
    all_tags = frozenset().union(*tag_sets)
    look_like_lists = separator is not None or len({len(tags) for tags in tag_sets}) > 1
    if len(tag_sets) > len(all_tags) and look_like_lists:
        return True

    # Or many combinations contain another label: one of their tags, or all but one of them.
    combinations = [tags for tags in tag_sets if len(tags) > 1]
    nested_count = sum(
        any(tags - {tag} in tag_sets or frozenset([tag]) in tag_sets for tag in tags)
        for tags in combinations
    )
    return nested_count > 1 and 2 * nested_count >= len(combinations)
