"""The images that a sample submission's ids stand for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.core import UserError, log
from pipelines.core.names import split_in
from pipelines.data.examples import Examples
from pipelines.data.index import FileIndex
from pipelines.data.layouts import table_images
from pipelines.data.layouts.rows import TABLE_ENDINGS
from pipelines.data.layouts.tables import TableLayout, TableSettings, tables_in
from pipelines.inference.inputs import Named
from pipelines.inference.trained import TrainedModel
from pipelines.io import roots
from pipelines.io.folders import EXTENSIONS, entries
from pipelines.io.tables import Table
from pipelines.runs.examples_file import RunExamples

MEND = "Give input=FOLDER."


def images_for(sample: Table, kept: list[int], given: object, model: TrainedModel) -> Named:
    """In the sample's order. `kept` are its columns of ids, and `given` is a folder or a table."""
    if not isinstance(given, str | Path | None):
        raise UserError("With a submission, the input is one folder, archive or table.")
    place = Path(given).expanduser().absolute() if given else None
    is_table = place is not None and place.suffix.lower() in TABLE_ENDINGS
    layout = _listing(sample, kept, place if is_table else None, model)
    folder = None if is_table else place
    if layout.image_column not in layout.embedded:
        found = _folder_of(layout, folder, sample, model)
        layout.settings = replace(layout.settings, image_root=found)
        layout.root = layout.root if found.is_relative_to(layout.root) else found
        log.info("The sample's images are in %s.", found)
    examples = layout.all_images()
    rows = list(range(len(examples)))
    if (table := layout.rows.tables[0].path) != sample.path:
        rows = _rows_for(sample, kept[0], examples, table)
    return [(examples.columns["path"][row], partial(examples.file, row)) for row in rows]


def _roots(sample: Table, model: TrainedModel) -> Iterator[Path]:
    yield sample.path.parent
    with suppress(UserError):  # a run may have been parted from its data
        yield model.experiment.root(model.experiment.dataset())


def _listing(
    sample: Table, kept: list[int], table: Path | None, model: TrainedModel
) -> TableLayout:
    """The test table where the sample has only ids that name no image, and else the sample."""
    wording = model.run.record().get("wording", {})
    own = wording.get("image_column")
    names = [sample.header[at] if sample.header else f"column_{at + 1}" for at in kept]
    image = next((name for name in names if name.casefold() == (own or "").casefold()), None)
    is_apart = wording.get("id_column") != own and not image
    if table:
        settings = TableSettings(image_column=own if is_apart else None)
        return TableLayout(FileIndex(table.parent), {"test": [table]}, settings)
    for index in map(FileIndex, _roots(sample, model)):
        listed = tables_in(index, ["train", "val"]).get("test", [])
        if listed and (is_apart or listed[0].suffix == ".parquet"):
            return TableLayout(index, {"test": listed}, TableSettings(image_column=own))
    settings = TableSettings(image_column=image or names[0])
    return TableLayout(FileIndex(sample.path.parent), {"test": [sample.path]}, settings)


def _folder_of(layout: TableLayout, given: Path | None, sample: Table, model: TrainedModel) -> Path:
    """Train's and test's files often have the same names, so a folder for `test` comes first."""
    index, every_row = layout.index, np.arange(len(layout.rows))
    cells = table_images.sample_names(layout.rows, layout.image_column, every_row, layout.settings)

    def among(folders: list[Path]) -> Path | None:
        found = [each for each in folders if table_images.holds_most(index, each, cells)]
        if found[1:]:
            raise UserError(f"The sample's images may be in {found[0]} or {found[1]}. {MEND}")
        return found[0] if found else None

    inner = roots.local_folder(given, EXTENSIONS) if given else None
    if inner and among([inner]):
        return inner
    for root in [inner] if inner else _roots(sample, model):
        if found := among(_for_test(index, root)):
            return found
    for root in [inner] if inner else _roots(sample, model):
        if found := among(table_images.folders_in(index, root)):
            if not given:
                _refuse_own(layout, found.relative_to(root), root, cells, model)
            return found
    raise UserError(f"There is no image for {cells[0]} in {given or sample.path.parent}. {MEND}")


def _for_test(index: FileIndex, root: Path) -> list[Path]:
    """Folders that say so; or where there are none, the zips that do."""
    inside = table_images.folders_in(index, root)
    if found := [each for each in inside if "test" in map(split_in, each.relative_to(root).parts)]:
        return found
    zips = (
        each for each in entries(root) if each.suffix == ".zip" and split_in(each.stem) == "test"
    )
    tops = (roots.local_folder(archive, EXTENSIONS) for archive in zips)
    return [folder for top in tops for folder in table_images.folders_in(index, top)]


def _refuse_own(
    layout: TableLayout, inner: Path, root: Path, cells: list[str], model: TrainedModel
) -> None:
    names = {
        (inner / layout.index.lookup.in_folder(root / inner, cell)[0]).as_posix() for cell in cells
    }
    own: set[str] = set()
    if "data" in model.run.record():  # by its whole path, or by its name if the data has moved
        examples = RunExamples.read(model.run)
        own = {
            each for name in examples.manifest.names for each in (name, f"{examples.root}/{name}")
        }
    names |= {f"{root}/{name}" for name in names}
    if names & own or {"train", "val"} & set(map(split_in, inner.parts)):
        raise UserError(
            f"The sample's ids name only the training images, in {root / inner}. {MEND}"
        )


def _rows_for(sample: Table, column: int, examples: Examples, table: Path) -> list[int]:
    assert examples.ids is not None
    rows = {each: row for row, each in enumerate(examples.ids)}
    for missing in (each for each in sample.columns[column] if each not in rows):
        raise UserError(f"{sample.path} has the id {missing}, and {table} has no such row.")
    return [rows[each] for each in sample.columns[column]]
