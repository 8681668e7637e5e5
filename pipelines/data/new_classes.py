"""Matching other data's classes to a trained run's, by name, to score the run on that data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipelines.core import Kind, Schema, log
from pipelines.core.names import format_list
from pipelines.data.examples import Examples, to_object_array
from pipelines.data.labels import classes


def add_new_classes(
    table: Examples, trained: Schema, similar_classes: str | None
) -> tuple[Examples, Schema]:
    """Return the table, and the run's schema with the classes that only this data has at its end.

    With `similar_classes` "merge", the table's names take the run's spelling. Data that shares no
    class with the run adds none, so that it is refused as misnamed.
    """
    for field, spec in trained.fields.items():
        known_names = trained.classes if field == trained.class_field else spec.classes
        is_numbers = spec.kind is Kind.VALUE and field != "tags"
        if (
            not known_names
            or is_numbers
            or (field not in table.columns and field not in table.classes)
        ):
            continue

        new_names, has_known_class = _find_new_names(table, field, known_names)
        spellings = _match_spellings(new_names, known_names, similar_classes, table)
        table = rename_classes(table, field, spellings)
        new_names = [name for name in new_names if name not in spellings]

        names = (*known_names, *new_names)
        takes_ignored_index = spec.kind is Kind.MASK and len(known_names) <= spec.fill < len(names)
        if new_names and (has_known_class or spellings) and not takes_ignored_index:
            log.warning(
                "The model lacks the class(es) %s, so their examples count as wrong.",
                format_list(new_names, 20),
            )
            trained = replace(
                trained,
                fields=trained.fields | {field: replace(spec, classes=names)},
                classes=names if trained.classes == known_names else trained.classes,
            )
    return table, trained


def _find_new_names(
    table: Examples, field: str, known_names: Sequence[str]
) -> tuple[list[str], bool]:
    """Return the classes of a field that the run lacks, and whether it knows any of the others."""
    if field not in table.columns:
        assert table.annotations is not None
        return table.annotations.find_new_classes(table.classes[field], known_names)

    column = table.columns[field]  # class names, or multi-hot [rows, tags]
    names = table.classes.get(field, ()) if column.ndim == 2 else set(map(str, column.tolist()))
    known_numbers = {int(name) for name in known_names if classes.is_number(name)}
    new_names = sorted(
        name
        for name in set(names) - set(known_names)
        if not (column.ndim == 1 and classes.is_number(name) and int(name) in known_numbers)
    )
    return new_names, len(new_names) < len(names)


def _match_spellings(
    new_names: Sequence[str], known_names: Sequence[str], setting: str | None, table: Examples
) -> dict[str, str]:
    """Return the run's name for each new name that differs from it only in spelling.

    With no setting, such a name is an error that asks for one.
    """
    known_by_key = {classes.compute_spelling_key(name): name for name in known_names}
    keys = {name: classes.compute_spelling_key(name) for name in new_names}
    spellings = {name: known_by_key[key] for name, key in keys.items() if key in known_by_key}
    similar_names = list(dict.fromkeys([*spellings, *spellings.values()]))
    return spellings if classes.choose_spellings(similar_names, setting, table.root) else {}


def rename_classes(table: Examples, field: str, spellings: Mapping[str, str]) -> Examples:
    """Return the table with some of a field's class names replaced."""
    if not spellings:
        return table
    if field in table.classes:
        names = tuple(spellings.get(name, name) for name in table.classes[field])
        table = replace(table, classes=table.classes | {field: names})
    if field in table.columns and table.columns[field].ndim == 1:
        labels = [spellings.get(str(label), label) for label in table.columns[field]]
        table = table.with_columns(**{field: to_object_array(labels)})
    return table
