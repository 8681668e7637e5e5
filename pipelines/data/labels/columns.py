"""Adding the labels of a list's or a table's rows to its examples."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pipelines.core import UserError
from pipelines.data.examples import Examples
from pipelines.data.labels import cells, repeats
from pipelines.data.labels.classes import spelled_alike
from pipelines.data.layouts.lists import NAMED_DELIMITERS
from pipelines.data.layouts.rows import Rows
from pipelines.data.settings import DatasetSettings
from pipelines.data.splits.stated import SplitRows

VERDICT_COLUMN = re.compile(r"confidence|(is_)?(present|positive)|value", re.I)


@dataclass(frozen=True, kw_only=True)
class LabelSettings(DatasetSettings):
    """How the label cells of a list or a table are read."""

    tag_separator: str | None = None
    mixed_labels: bool = False
    repeated_images: Literal["keep"] | None = None


def with_labels(
    split_rows: SplitRows,
    rows: Rows,
    columns: list[str],
    field: cells.LabelField,
    settings: LabelSettings,
) -> Examples:
    """Return the examples with `field` parsed from these columns."""
    examples, chosen = split_rows
    first_rows = None if settings.repeated_images else repeats.first_rows(examples)
    has_row_per_tag = False
    if first_rows is not None:
        _, positions = rows.distinct(columns[0], chosen)
        has_row_per_tag = bool((positions != positions[first_rows]).any())
    if has_row_per_tag and field == "tags":
        _refuse_denied_tags(rows, columns, chosen)
    separator = NAMED_DELIMITERS.get(settings.tag_separator or "", settings.tag_separator)
    options = cells.Options(separator, settings.mixed_labels, has_row_per_tag)
    labels, names = cells.READERS[field](rows, columns, chosen, options)
    wording = examples.wording | {"labels": columns}
    if field == "tags":
        written, _ = rows.distinct(columns[0], chosen)
        wording["tag_separator"] = cells.tag_separator(written, options)
    examples = examples.with_columns(**{field: labels})
    examples = replace(examples, classes={field: names}, wording=wording)
    if field == "label" and not (is_readable := labels != cells.UNREADABLE).all():
        examples = examples.take(np.flatnonzero(is_readable))
        first_rows = None if settings.repeated_images else repeats.first_rows(examples)
    are_names_stated = len(columns) > 1 or columns[0] in rows.tables[0].class_names
    if field != "value" and not are_names_stated:
        examples = spelled_alike(examples, field, settings.similar_classes)
    return repeats.one_answer_each(examples, field, first_rows)


def _refuse_denied_tags(rows: Rows, columns: list[str], chosen: np.ndarray) -> None:
    """Open Images also has rows for the tags that an image lacks, with a Confidence of 0."""
    for name in rows.names:
        if name not in columns and VERDICT_COLUMN.fullmatch(name):
            verdicts = {cell.lower().removesuffix(".0") for cell in rows.distinct(name, chosen)[0]}
            if verdicts & cells.NO:
                raise UserError(f"Some rows' {name} denies their tag. Delete those rows.")
