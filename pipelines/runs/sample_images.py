"""The images that a sample submission's ids stand for."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pipelines.config import grammar
from pipelines.core import UserError, log
from pipelines.core.names import split_in
from pipelines.datasets import ImageTable
from pipelines.datasets.examples import Examples
from pipelines.datasets.layouts import tables
from pipelines.datasets.layouts.table_images import CELLS_TRIED
from pipelines.io.tables import Table
from pipelines.runs.inputs import Named
from pipelines.runs.trained import TrainedModel


def images_for(sample: Table, kept: list[int], given: Any, model: TrainedModel) -> Named:
    """In the sample's order. They lie in `given`, beside the sample, or in the run's own root."""
    if not given and "dataset.image_root" in map(grammar.key_of, model.overrides):
        given = grammar.value_of("dataset.image_root", model.overrides)
    if given:
        return _found(sample, kept, Path(given).expanduser().absolute(), model, is_given=True)
    try:
        return _found(sample, kept, sample.path.parent.absolute(), model)
    except UserError:
        with suppress(UserError):  # the first message is the nearer to what was asked
            return _found(sample, kept, model.experiment.root(model.experiment.dataset()), model)
        raise


def _found(
    sample: Table, kept: list[int], place: Path, model: TrainedModel, is_given: bool = False
) -> Named:
    wording, root = (
        model.run.record().get("wording", {}),
        place.parent if place.is_file() else place,
    )
    names = [sample.header[at] if sample.header else f"column_{at + 1}" for at in kept]
    image = next(
        (n for n in names if n.casefold() == wording.get("image_column", "").casefold()), ""
    )
    listed = [place] if place.is_file() else tables.tables_in(root, []).get("test", [])
    # Where the training table had both ids and images, so has the test table.
    is_apart = wording.get("id_column") != wording.get("image_column") and not image
    try:
        if place.is_file() or (listed and (is_apart or listed[0].suffix == ".parquet")):
            examples = _in_table(ImageTable(), root, listed)
        else:
            examples = _in_table(ImageTable(image_column=image or names[0]), root, [sample.path])
            listed = []
    except UserError as error:
        raise UserError(
            str(error).replace("Set dataset.image_root.", "Give input=FOLDER.")
        ) from None
    rows = _rows_for(sample, kept[0], examples, listed[0]) if listed else range(len(examples))
    if not any(os.path.isfile(examples.path(row)) for row in rows[:CELLS_TRIED]):
        first = sample.columns[kept[0]][0]
        raise UserError(f"{root} has no image for the sample's {first}. Give input=FOLDER.")
    folder = PurePosixPath(examples.names[0]).parent
    if not is_given and {"train", "val"} & set(map(split_in, folder.parts)):
        raise UserError(f"The sample's ids name only images in {root / folder}. Give input=FOLDER.")
    log.info("The sample's %s images are in %s.", f"{len(rows):,}", root / folder)
    return [(examples.columns["path"][row], partial(examples.file, row)) for row in rows]


def _in_table(dataset: ImageTable, root: Path, paths: list[Path]) -> Examples:
    layout = tables.TableLayout(dataset, root, {"test": paths})
    return layout.images(np.arange(len(layout.rows)))


def _rows_for(sample: Table, column: int, examples: Examples, table: Path) -> list[int]:
    assert examples.ids is not None
    rows = {each: row for row, each in enumerate(examples.ids)}
    for missing in (each for each in sample.columns[column] if each not in rows):
        raise UserError(f"{sample.path} has the id {missing}, and {table} has no such row.")
    return [rows[each] for each in sample.columns[column]]
