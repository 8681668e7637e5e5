"""Opens a dataset: reads its root into a table, and finds its classes, its frame and its splits."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.core import Crop, FieldSpec, Kind, Schema, Size
from pipelines.core.errors import DataError, UserError, count_collected_errors, log, report, warn
from pipelines.core.names import SPLITS, find_split_in_name, format_list
from pipelines.core.raster import Raster
from pipelines.core.settings import LoaderSettings
from pipelines.data import bands
from pipelines.data.annotations.masks import MaskColumn
from pipelines.data.data import Data
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples, read_first_valid
from pipelines.data.formats import unread
from pipelines.data.formats.reading import suggest_boxes_dataset
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.joining import join_tables
from pipelines.data.labels import classes
from pipelines.data.labels.cells import compute_target_offset
from pipelines.data.leftovers import Leftovers
from pipelines.data.new_classes import add_new_classes
from pipelines.data.splits.holdout import assign_splits
from pipelines.data.splits.predefined import Splitter

ANNOTATION_ERROR_KINDS = ("bad annotation", "unread annotation")
NUM_TRIAL_LOADS = 20  # examples loaded before the annotations are reported as empty


def open_data(
    dataset: Dataset,
    roots: Mapping[str, Path],
    inherited_classes: Sequence[str] = (),
    uses_labels: bool = True,
    find_crop: Callable[[], Crop | None] = lambda: None,
    loader: LoaderSettings | None = None,
) -> Data:
    """Read the roots for a new run, and split them into train, val and test as the settings ask.

    `roots` has each folder under its short name. `inherited_classes` are those of an earlier run,
    which keep the first class indices. `find_crop` returns the augmentation's random crop, and is
    called only if that matters, because it imports TensorFlow.
    """
    indexes = open_indexes(dataset, roots, loader)
    index = next(iter(indexes.values()))
    earlier_error_count = count_collected_errors()
    try:
        data = list_data(
            dataset,
            indexes,
            inherited_classes=inherited_classes,
            find_crop=find_crop,
        )
    except UserError as error:
        message = _add_annotation_hint(error, dataset, index) if len(roots) == 1 else None
        if message:
            raise UserError(message) from error
        raise

    # A detection dataset that is read as another kind may also seem to have a single class.
    has_no_classes = uses_labels and "label" in dataset.fields and len(data.schema.classes) < 2
    has_new_errors = count_collected_errors() > earlier_error_count
    reads_annotations = "boxes" in dataset.fields or "mask" in dataset.fields
    if not reads_annotations and (has_no_classes or has_new_errors):
        hint = suggest_boxes_dataset(index)
        if hint:
            report(DataError(hint, kind="boxes"))
    del index, indexes  # An index may hold a million names.

    data = data.with_splits(assign_splits(data.table, data.labels, data.dataset))
    _warn_of_absent_classes(data)
    _check_training_annotations(data)
    return _add_band_statistics(data)


def _add_annotation_hint(error: UserError, dataset: Dataset, index: FileIndex) -> str | None:
    """Return a listing error's message with a hint about unread annotations, or None if no hint.

    A detection dataset fails in confusing ways when it is read as another kind of dataset.
    """
    has_masks = "mask" in dataset.fields
    # Masks may be drawn from annotation files, so an error in such a file needs no hint.
    is_annotation_error = isinstance(error, DataError) and error.kind in ANNOTATION_ERROR_KINDS
    if "boxes" in dataset.fields or (has_masks and is_annotation_error):
        return None

    if "image_boxes" not in str(error):
        hint = suggest_boxes_dataset(index)
        if hint:
            return f"{hint} With the current dataset, the error is: {error}"

    if has_masks and not isinstance(error, DataError):
        description = unread.describe_first_unread_file(index.root, index.find_unclaimed())
        if description:
            return f"{error} {description}"
    return None


def open_indexes(
    dataset: Dataset, roots: Mapping[str, Path], loader: LoaderSettings | None
) -> dict[str, FileIndex]:
    """Return a file index for each root, which obeys dataset.leave_out and loader.on_bad_file."""
    leave_out = dataset.loading_parts.settings.leave_out or ()
    if isinstance(leave_out, str):
        leave_out = (leave_out,)
    max_bad_share = loader.max_bad_share if loader and loader.on_bad_file == "skip" else None
    return {
        name: FileIndex(root, Leftovers(leave_out, max_bad_share)) for name, root in roots.items()
    }


def list_data(
    dataset: Dataset,
    indexes: Mapping[str, FileIndex],
    trained_schema: Schema | None = None,
    inherited_classes: Sequence[str] = (),
    find_crop: Callable[[], Crop | None] = lambda: None,
    saved_names: Container[str] | None = None,
    is_for_scoring: bool = False,
) -> Data:
    """Read the roots into a `Data` whose table has the predefined splits, with nothing held out.

    With `trained_schema`, the data takes a trained run's image size, bands and classes.
    `saved_names` is passed to the `Splitter`, which explains it. With `is_for_scoring`, the data
    may have classes that the run lacks, and needs no train split.
    """
    crop = find_crop() if dataset.loading_parts.images.geometry.reducible_resize else None
    if trained_schema:
        dataset = dataset.with_trained_bands(trained_schema)
    table = _list_examples(dataset, indexes, saved_names)

    skipped: tuple[str, ...] = ()
    for index in indexes.values():
        index.log_leftovers()
        skipped += index.leftovers.log_skipped(len(table))
    # A run's settings need not all apply to other data on which it is scored.
    if not trained_schema:
        first, *others = (index.leftovers for index in indexes.values())
        first.share_settings_with(others)
        first.require_settings_used()
    if not len(table.find_rows(*(SPLITS if is_for_scoring else ["train"]))):
        raise UserError(f"{table.describe_roots()} has no training examples.")

    if not trained_schema:
        parts = dataset.loading_parts
        if settings := parts.reader.choose_settings(table, parts.images, find_crop):
            dataset = replace(dataset, **settings)
        raster = _detect_training_raster(dataset, table)
        if raster:
            dataset = replace(dataset, raster=raster)
            # The functions of a user's sources still use the dataset that decodes 8-bit images.
            if table.sources:
                table = _list_examples(dataset, indexes, saved_names)
        _check_nodata_applies(dataset, table)

    if trained_schema and is_for_scoring:
        table, trained_schema = add_new_classes(table, trained_schema, dataset.similar_classes)
    table, schema = _build_schema(dataset, table, trained_schema, inherited_classes)
    images = _build_image_loader(dataset, bool(crop and crop.is_relative))
    data = Data(dataset=dataset, table=table, images=images, schema=schema, skipped=skipped)
    return _add_frame(data, trained_schema)


def _list_examples(
    dataset: Dataset, indexes: Mapping[str, FileIndex], saved_names: Container[str] | None
) -> Examples:
    """Return the table of one root, or the joined table of several."""
    parts = dataset.loading_parts
    if len(indexes) == 1:
        [index] = indexes.values()
        return parts.reader.list_examples(index, Splitter(index, saved_names))

    tables = []
    for name, index in indexes.items():
        root_split = find_split_in_name(Path(name).stem)
        tables.append(parts.reader.list_examples(index, Splitter(index, None, True, root_split)))
        if not len(tables[-1]):
            raise UserError(f"{index.root} has no examples. Leave it out of dataset.root.")
    return join_tables(tables, list(indexes), parts)


def _check_nodata_applies(dataset: Dataset, table: Examples) -> None:
    """Raise an error if dataset.nodata is set, but the data has neither rasters nor masks."""
    has_nodata = dataset.loading_parts.settings.nodata not in (None, "none")
    if has_nodata and not dataset.raster and not isinstance(table.annotations, MaskColumn):
        raise UserError(
            "dataset.nodata does not apply to 8-bit images with no masks. Leave it out."
        )


def _add_frame(data: Data, trained_schema: Schema | None) -> Data:
    """Return the data with its frame, and with the frame's size in its final schema."""

    def find_first_size() -> Size:
        """Return the size that the run was trained at, or else that of the first valid example."""
        if trained_schema:
            return trained_schema.fixed_size
        return data.schema.get_example_size(read_first_valid(data.table, data.load))

    frame = data.geometry.choose_frame(find_first_size)
    if frame and data.geometry.required_size not in (None, frame.size):
        class_name = type(data.dataset).__name__
        raise UserError(f"dataset.size is set, but {class_name}.frame does not use it.")

    schema = replace(data.schema, size=frame.size if frame else None)
    return replace(data, frame=frame, schema=data.dataset.update_schema(schema))


def _build_image_loader(dataset: Dataset, has_relative_crop: bool) -> ImageLoader:
    """Return the dataset's image loader, set for whether training has a relative crop."""
    images = dataset.loading_parts.images
    return replace(images, geometry=replace(images.geometry, has_relative_crop=has_relative_crop))


def _detect_training_raster(dataset: Dataset, table: Examples) -> Raster | None:
    """Return the `Raster` that most of a few training images are, or None for 8-bit images."""
    parts = dataset.loading_parts
    train_rows = table.find_rows("train")
    names = table.files[0] if table.files else table.names

    def load(index: int) -> object:
        """Load the training example at this index."""
        return parts.reader.load(table, train_rows[index], parts.images)

    return bands.detect_raster(parts.settings, load, names[train_rows])


def _warn_of_absent_classes(data: Data) -> None:
    """Warn if val or test has classes of which train has no example."""
    all_rows = np.concatenate(list(data.splits.values()))
    present_indices = set(np.unique(data.labels[all_rows]).tolist())
    train_counts = zip(data.schema.classes, data.schema.class_counts, strict=True)
    absent_names = [
        name
        for class_index, (name, count) in enumerate(train_counts)
        if class_index in present_indices and count == 0
    ]
    if absent_names:
        cause = f"train has no example of {format_list(absent_names, 10)}, which val or test has."
        warn(f"{cause} Add some, or remove the class.", kind="absent class", where=data.root)


def _check_training_annotations(data: Data) -> None:
    """Report an error if train's annotations give nothing to learn, as when all masks are empty."""
    annotations = data.table.annotations
    if not annotations:
        return

    # A small dataset.limit is for a quick trial, whose examples may happen to be empty.
    rows = data.table.find_rows("train") if data.dataset.limit else data.splits["train"]
    cause = annotations.explain_nothing_to_learn(rows)
    if cause:
        # Examples that fail to load are the likelier cause, so their errors come first.
        for row in rows[:NUM_TRIAL_LOADS]:
            data.load(row)
        report(DataError(cause, kind="nothing to learn", where=data.root))


def _add_band_statistics(data: Data) -> Data:
    """Measure a raster's bands on train alone, and return the data with them in its field specs."""
    if not data.dataset.raster:
        return data

    train_rows = data.splits["train"]
    input_field = data.schema.image_names[0]
    raster = bands.measure_bands(
        data.dataset.raster,
        lambda index: data.load(train_rows[index])[input_field],
        len(train_rows),
    )
    _log_bands(raster)

    dataset = replace(data.dataset, raster=raster)
    specs = {
        name: replace(spec, raster=raster if spec.raster else None)
        for name, spec in data.schema.fields.items()
    }
    images = _build_image_loader(dataset, data.geometry.has_relative_crop)
    return replace(data, dataset=dataset, images=images, schema=replace(data.schema, fields=specs))


def _log_bands(raster: Raster) -> None:
    """Log which bands are read, how they are clipped, and which are displayed as RGB."""
    description = f"bands {format_list(raster.bands, 20)} of {raster.form}"
    if raster.window:
        low, high = raster.window
        description += f", clipped from {low:g} to {high:g}"
    log.info("The images are %s; shown as %s.", description, format_list(raster.colours))


def _build_schema(
    dataset: Dataset,
    table: Examples,
    trained_schema: Schema | None,
    inherited_classes: Sequence[str],
) -> tuple[Examples, Schema]:
    """Return the table with class indices in place of names, and the schema without its size.

    All splits share one list of classes. Data without labels, as in a flat folder, gets no label
    field.
    """
    specs = {
        name: replace(spec, classes=table.classes.get(name, spec.classes))
        for name, spec in dataset.loading_parts.images.specs.items()
        if spec.kind not in (Kind.LABEL, Kind.ONE_HOT) or name in table.columns
    }

    class_names: tuple[str, ...] = ()
    spare_classes = 0
    class_field = Schema(fields=specs, size=None).class_field
    if class_field:
        if not table.classes.get(class_field):
            table = classes.merge_similar_classes(table, class_field, dataset.similar_classes)
        data_classes = _find_class_names(dataset, table, class_field, trained_schema)
        class_names = tuple(dict.fromkeys([*inherited_classes, *data_classes]))
        table = classes.encode_labels(table, class_field, class_names)
        specs[class_field] = replace(specs[class_field], classes=class_names)
        spare_classes = max(0, (dataset.num_classes or 0) - len(class_names))

    if trained_schema:
        table, specs = _renumber_as_trained(table, specs, trained_schema)
        pixel_counts = trained_schema.pixel_counts
    else:
        specs = _add_value_offsets(table, specs)
        pixel_counts = _count_training_pixels(table)

    schema = Schema(
        fields=specs,
        size=None,
        shapes=table.shapes,
        classes=class_names,
        spare_classes=spare_classes,
        pixel_counts=pixel_counts,
    )
    return table, schema


def _find_class_names(
    dataset: Dataset, table: Examples, class_field: str, trained_schema: Schema | None
) -> Sequence[str]:
    """Return the ordered class names: a trained run's, the data's own list, or the labels found."""
    if trained_schema and trained_schema.classes:
        return trained_schema.classes
    if table.classes.get(class_field):
        return table.classes[class_field]
    return classes.sort_class_names(table.columns[class_field], dataset.num_classes)


def _renumber_as_trained(
    table: Examples, specs: dict[str, FieldSpec], trained_schema: Schema
) -> tuple[Examples, dict[str, FieldSpec]]:
    """Put tags, values and the classes of masks and boxes in the order that a run learned them.

    Raise an error if the classes differ from the run's and cannot be renumbered.
    """
    new_specs = dict(specs)
    for name, spec in specs.items():
        if name not in trained_schema.fields:  # The run's task does not use this field.
            continue
        if spec.kind is Kind.VALUE and name in table.classes:
            trained_spec = trained_schema.fields[name]
            new_specs[name] = trained_spec
            table = classes.reorder_vector_field(
                table, name, trained_spec.classes, allow_missing=name == "tags"
            )
        elif spec.holds_ids and spec.kind is not Kind.LABEL:
            trained_names = trained_schema.fields[name].classes
            new_specs[name] = replace(spec, classes=trained_names)

            annotations = None
            if table.annotations and name in table.classes:
                annotations = table.annotations.renumber(spec.classes, trained_names)
            if annotations:
                table = replace(table, annotations=annotations)
            elif spec.classes != trained_names[: len(spec.classes)]:
                raise UserError(
                    f"This data's {name} field has the classes {format_list(spec.classes)}, but "
                    f"the run was trained on {format_list(trained_names)}."
                )
    return table, new_specs


def _add_value_offsets(table: Examples, specs: dict[str, FieldSpec]) -> dict[str, FieldSpec]:
    """Return the specs with an offset for each regression target that is too large for float32."""
    specs = dict(specs)
    for name, column in table.columns.items():
        if name in specs and specs[name].kind is Kind.VALUE and column.dtype == np.float64:
            specs[name] = replace(
                specs[name], offset=compute_target_offset(column.reshape(len(table), -1))
            )
    return specs


def _count_training_pixels(table: Examples) -> tuple[int, ...]:
    """Return the number of mask pixels of each class in the predefined train split.

    The held-out part counts too, so that all folds have the same objective.
    """
    if table.pixel_counts is None:
        return ()
    counts = table.pixel_counts[table.find_rows("train")].sum(axis=0, dtype=np.int64)
    return tuple(counts.tolist())
