"""Joining the tables of several roots into one, with their classes matched by name."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipelines.core import Kind, UserError, log
from pipelines.core.names import format_list
from pipelines.data.adapter import DatasetParts
from pipelines.data.examples import Examples, Origin, to_object_array, to_utf8_column
from pipelines.data.labels import classes
from pipelines.data.new_classes import rename_classes
from pipelines.data.relabelled import keep_latest_labels


def join_tables(tables: Sequence[Examples], names: Sequence[str], parts: DatasetParts) -> Examples:
    """Return one table with the examples of several roots. `names` has a short name for each.

    An example's name starts with that of its root, and the paths of its files are absolute.
    """
    for table, name in zip(tables, names, strict=True):
        _require_joinable(table, tables[0])
        counts = np.unique(table.splits, return_counts=True)
        sizes = ", ".join(f"{count:,} {split}" for split, count in zip(*counts, strict=True))
        log.info("Read %s as %s: %s.", name, table.layout, sizes)

    origins = _list_origins(tables, parts)
    for field in dict.fromkeys(field for table in tables for field in table.classes):
        tables = _match_classes(tables, field, parts.settings.similar_classes)

    example_names = to_object_array(
        [
            f"{root}/{name}"
            for root, table in zip(names, tables, strict=True)
            for name in table.names
        ]
    )
    columns = {
        key: _concatenate([table.columns[key] for table in tables]) for key in tables[0].columns
    }
    if "path" in columns:
        columns["path"] = to_utf8_column(example_names)
    annotations = [table.annotations for table in tables if table.annotations]
    joined = replace(
        tables[0],
        roots=tuple(table.root for table in tables),
        layout=f"{len(tables)} joined roots",
        names=example_names,
        origins=origins,
        columns=columns,
        annotations=annotations[0].join(annotations) if annotations else None,
        shapes={key: max(table.shapes[key] for table in tables) for key in tables[0].shapes},
        **_join_files(tables),
        **_join_optional_columns(tables),
    )
    return keep_latest_labels(joined, parts)


def _require_joinable(table: Examples, first: Examples) -> None:
    """Raise UserError unless a root's examples have the same form as those of the first root."""
    if table.sources:
        raise UserError("A dataset with its own `read` takes one root. Join the folders in `read`.")
    if table.columns.keys() != first.columns.keys():
        field = min(table.columns.keys() ^ first.columns.keys())
        lacking, having = (table, first) if field in first.columns else (first, table)
        raise UserError(
            f"The examples in {having.root} have a {field}, and those in {lacking.root} have none. "
            "Label those, or leave that root out."
        )

    def describe_form(examples: Examples) -> object:
        """Return what all roots must share: how an image is stored, and the number of points."""
        return examples.input_parts, examples.image_key, examples.shapes.get("points")

    if describe_form(table) != describe_form(first):
        raise UserError(
            f"{first.root} and {table.root} cannot be joined, because they differ in the files or "
            "the key of an image, or in the number of points."
        )


def _list_origins(tables: Sequence[Examples], parts: DatasetParts) -> np.ndarray:
    """Return each example's `Origin`, by which it is held out as in its root alone.

    By default, a root gives examples to val only until some root has a val split. A root that is
    all val counts wherever it is in the list.
    """
    has_val = any(set(table.splits) == {"val"} for table in tables)
    origins = []
    for root_index, table in enumerate(tables):
        has_val = has_val or "val" in table.splits
        labels = _number_labels(table, parts)
        origins += [
            Origin(root_index, name, label, gives_val=not has_val)
            for name, label in zip(table.names, labels, strict=True)
        ]
    return to_object_array(origins)


def _number_labels(table: Examples, parts: DatasetParts) -> list[int]:
    """Return the class index that each row has in its root alone, or zeros without labels."""
    for field, spec in parts.images.specs.items():
        if spec.kind in (Kind.LABEL, Kind.ONE_HOT) and field in table.columns:
            if parts.settings.similar_classes == "merge" and not table.classes.get(field):
                table = classes.merge_similar_classes(table, field, "merge")
            indices = {name: index for index, name in enumerate(_list_classes(table, field))}
            return [indices.get(str(label), 0) for label in table.columns[field]]
    return [0] * len(table)


def _list_classes(table: Examples, field: str) -> Sequence[str]:
    """Return a field's class names in a root: those that it declares, or else those it has."""
    if table.classes.get(field) or field not in table.columns:
        return table.classes.get(field, ())
    return classes.sort_class_names(table.columns[field], None)


def _match_classes(
    tables: Sequence[Examples], field: str, similar_classes: str | None
) -> Sequence[Examples]:
    """Return the tables with one list of classes for a field. A root's new classes come last."""
    if not any(table.classes.get(field) for table in tables):
        return tables  # The labels are sorted later, as those of a single root are.

    names: list[str] = []
    matched = []
    for table in tables:
        if table.annotations and field not in table.columns:
            spellings = table.annotations.match_default_names(table.classes[field], names)
            table = rename_classes(table, field, spellings)
        names = list(dict.fromkeys([*names, *_list_classes(table, field)]))
        matched.append(table)

    if any(len(_list_classes(table, field)) < len(names) for table in matched):
        spellings = classes.choose_spellings(names, similar_classes, tables[0].root)
        matched = [rename_classes(table, field, spellings) for table in matched]
        names = list(dict.fromkeys(spellings.get(name, name) for name in names))
    return [_use_classes(table, field, tuple(names)) for table in matched]


def _use_classes(table: Examples, field: str, names: tuple[str, ...]) -> Examples:
    """Return a root's table with a field's classes in this order, which includes all its own."""
    own_names = _list_classes(table, field)
    if field not in table.columns:
        assert table.annotations is not None
        annotations = table.annotations.renumber(own_names, names)
        if annotations is None and own_names != names:
            raise UserError(f"The classes in {table.root} must be {format_list(names, 20)}.")
        table = replace(table, annotations=annotations or table.annotations)
    elif table.columns[field].ndim == 2:
        if field != "tags" and len(own_names) < len(names):
            lacking = format_list([name for name in names if name not in own_names])
            raise UserError(f"{table.root} has no {lacking}, which another root has.")
        table = classes.reorder_vector_field(table, field, names, allow_missing=True)
    return replace(table, classes=table.classes | {field: names})


def _join_files(tables: Sequence[Examples]) -> dict[str, Any]:
    """Return the attributes of the joined table that name files, with absolute paths."""

    def list_paths(table: Examples, part: int) -> list[str]:
        """Return one column of a root's files, or "" for each row if it has fewer columns."""
        files = table.files[part] if part < len(table.files) else [""] * len(table)
        return [file and os.path.join(table.root, file) for file in files]

    part_count = max(len(table.files) for table in tables)
    locations = [table.get_location(row) for table in tables for row in range(len(table))]
    return {
        "files": tuple(
            to_object_array([path for table in tables for path in list_paths(table, part)])
            for part in range(part_count)
        ),
        "containers": {
            os.path.join(table.root, path): records
            for table in tables
            for path, records in table.containers.items()
        },
        "common_files": tuple(
            os.path.join(table.root, path) for table in tables for path in table.common_files
        ),
        "locations": (to_object_array(locations), np.full(len(locations), "")),
    }


def _join_optional_columns(tables: Sequence[Examples]) -> dict[str, Any]:
    """Return the joined table's splits, and each column that only some roots may have."""
    fills = {"splits": "train", "records": -1, "corners": (-1, -1), "groups": "", "ids": ""}
    joined = {}
    for name, fill in fills.items():
        columns = [getattr(table, name) for table in tables]
        if any(column is not None for column in columns):
            joined[name] = _concatenate(
                [
                    np.array([fill] * len(table)) if column is None else column
                    for table, column in zip(tables, columns, strict=True)
                ]
            )
    return joined


def _concatenate(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate columns. If any holds text, the result holds Python objects."""
    if all(column.dtype.kind in "iufb" for column in columns):
        return np.concatenate(columns)
    return np.concatenate([column.astype(object) for column in columns])
