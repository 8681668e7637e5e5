"""Finding the images that the ids in a competition's sample submission refer to."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipelines.core import UserError, log
from pipelines.core.names import find_split_in_name
from pipelines.data.examples import Examples
from pipelines.data.index import FileIndex
from pipelines.data.layouts import table_images
from pipelines.data.layouts.rows import TABLE_ENDINGS
from pipelines.data.layouts.tables import TableLayout, TableSettings, detect_tables
from pipelines.inference.trained import TrainedModel
from pipelines.io import roots
from pipelines.io.folders import IMAGE_EXTENSIONS, list_entries
from pipelines.io.tables import Table
from pipelines.output_types.base import NamedInputs
from pipelines.runs.examples_file import RunExamples

REMEDY = "Give input=FOLDER."


def find_submission_images(
    sample: Table, id_columns: list[int], user_input: object, model: TrainedModel
) -> NamedInputs:
    """Return the image for each row of a sample submission, in the sample's order.

    `id_columns` are the indices of the sample's columns of ids. `user_input` is the folder, archive
    or table that input= names, or None to search for the images.
    """
    if not isinstance(user_input, str | Path | None):
        raise UserError("With a submission, the input must be one folder, archive or table.")
    input_table = None
    input_folder = None
    if user_input:
        input_path = Path(user_input).expanduser().absolute()
        if input_path.suffix.lower() in TABLE_ENDINGS:
            input_table = input_path
        else:
            input_folder = input_path

    layout = _open_image_table(sample, id_columns, input_table, model)
    if layout.image_column not in layout.embedded_columns:
        image_folder = _find_image_folder(layout, input_folder, sample, model)
        layout.settings = replace(layout.settings, image_root=image_folder)
        if not image_folder.is_relative_to(layout.root):
            layout.root = image_folder
        log.info("The sample submission's images are in %s.", image_folder)

    examples = layout.list_all_images()
    table_path = layout.rows.tables[0].path
    if table_path == sample.path:
        rows = list(range(len(examples)))
    else:
        rows = _match_ids_to_rows(sample, id_columns[0], examples, table_path)
    return [(examples.columns["path"][row], partial(examples.get_input_file, row)) for row in rows]


def _iterate_search_roots(
    sample: Table, model: TrainedModel, input_folder: Path | None
) -> Iterator[Path]:
    """Yield the folders to search: `input_folder`, or else the sample's and the run's data root."""
    if input_folder:
        yield input_folder
        return

    yield sample.path.parent
    with suppress(UserError):  # The run's data may no longer be available.
        yield from model.experiment.resolve_roots(model.experiment.build_dataset()).values()


def _open_image_table(
    sample: Table, id_columns: list[int], input_table: Path | None, model: TrainedModel
) -> TableLayout:
    """Return the layout of the table that names the test images.

    That is `input_table` if there is one. Otherwise it is the data's test table, if that is Parquet
    or if the sample's ids are not image names. Otherwise it is the sample itself.
    """
    wording = model.run.read_record().get("wording", {})
    train_image_column = wording.get("image_column")
    id_names = [
        sample.header[index] if sample.header else f"column_{index + 1}" for index in id_columns
    ]
    casefolded_name = (train_image_column or "").casefold()
    sample_image_column = next(
        (name for name in id_names if name.casefold() == casefolded_name), None
    )
    has_only_ids = wording.get("id_column") != train_image_column and not sample_image_column

    if input_table:
        settings = TableSettings(image_column=train_image_column if has_only_ids else None)
        return TableLayout(FileIndex(input_table.parent), {"test": [input_table]}, settings)

    for root in _iterate_search_roots(sample, model, input_folder=None):
        file_index = FileIndex(root)
        test_tables = detect_tables(file_index, ["train", "val"]).get("test", [])
        if test_tables and (has_only_ids or test_tables[0].suffix == ".parquet"):
            settings = TableSettings(image_column=train_image_column)
            return TableLayout(file_index, {"test": test_tables}, settings)

    settings = TableSettings(image_column=sample_image_column or id_names[0])
    return TableLayout(FileIndex(sample.path.parent), {"test": [sample.path]}, settings)


def _find_image_folder(
    layout: TableLayout, input_folder: Path | None, sample: Table, model: TrainedModel
) -> Path:
    """Return the folder that has the table's images. Raise UserError unless there is exactly one.

    Train and test files often have the same names, so folders named for `test` are tried first.
    """
    index = layout.index
    all_rows = np.arange(len(layout.rows))
    names = table_images.sample_names(layout.rows, layout.image_column, all_rows, layout.settings)

    def choose_folder(candidates: list[Path]) -> Path | None:
        """Return the only candidate that has most of the names, or None if none has."""
        matches = [
            folder for folder in candidates if table_images.has_most_images(index, folder, names)
        ]
        if len(matches) > 1:
            raise UserError(
                f"The sample submission's images may be in {matches[0]} or {matches[1]}. {REMEDY}"
            )
        return matches[0] if matches else None

    local_input = (
        roots.resolve_local_folder(input_folder, IMAGE_EXTENSIONS) if input_folder else None
    )
    if local_input and choose_folder([local_input]):
        return local_input

    for root in _iterate_search_roots(sample, model, local_input):
        if folder := choose_folder(_list_test_folders(index, root)):
            return folder
    for root in _iterate_search_roots(sample, model, local_input):
        if folder := choose_folder(table_images.list_nearby_folders(index, root)):
            if not input_folder:
                _reject_training_images(layout, folder.relative_to(root), root, names, model)
            return folder
    raise UserError(
        f"There is no image for {names[0]} in {input_folder or sample.path.parent}. {REMEDY}"
    )


def _list_test_folders(index: FileIndex, root: Path) -> list[Path]:
    """Return the folders under a root that are named for `test`, or else those in such zips."""
    test_folders = [
        folder
        for folder in table_images.list_nearby_folders(index, root)
        if any(find_split_in_name(part) == "test" for part in folder.relative_to(root).parts)
    ]
    if test_folders:
        return test_folders

    for path in list_entries(root):
        if path.suffix == ".zip" and find_split_in_name(path.stem) == "test":
            test_folders += table_images.list_nearby_folders(
                index, roots.resolve_local_folder(path, IMAGE_EXTENSIONS)
            )
    return test_folders


def _reject_training_images(
    layout: TableLayout, subfolder: Path, root: Path, names: list[str], model: TrainedModel
) -> None:
    """Raise UserError if the named images in `root / subfolder` are train or val images."""
    lookup = layout.index.lookup
    relative_paths = {
        (subfolder / lookup.resolve_name(root / subfolder, name)[0]).as_posix() for name in names
    }
    paths = relative_paths | {f"{root}/{path}" for path in relative_paths}

    # A run's example is recognized by its full path, or by its relative path if the data has moved.
    run_paths: set[str] = set()
    if "data" in model.run.read_record():
        examples = RunExamples.read(model.run)
        run_paths.update(examples.manifest.names)
        run_paths.update(f"{examples.root}/{name}" for name in examples.manifest.names)

    is_named_for_training = any(
        find_split_in_name(part) in ("train", "val") for part in subfolder.parts
    )
    if paths & run_paths or is_named_for_training:
        raise UserError(
            "The sample submission's ids match only the training images, in "
            f"{root / subfolder}. {REMEDY}"
        )


def _match_ids_to_rows(
    sample: Table, id_column: int, examples: Examples, table_path: Path
) -> list[int]:
    """Return the test table's row for each id in the sample. Raise UserError if one is absent."""
    assert examples.ids is not None
    row_by_id = {example_id: row for row, example_id in enumerate(examples.ids)}
    rows = []
    for sample_id in sample.columns[id_column]:
        if sample_id not in row_by_id:
            raise UserError(
                f"{sample.path} has the id {sample_id}, and {table_path} has no such row."
            )
        rows.append(row_by_id[sample_id])
    return rows
