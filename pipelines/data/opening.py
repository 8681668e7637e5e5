"""Opening a dataset: from its root to a table with classes, a frame and splits."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.core import FieldSpec, Kind, Schema, Size
from pipelines.core.errors import DataError, UserError, faults_so_far, log, report, warn
from pipelines.core.names import some
from pipelines.core.raster import Raster
from pipelines.core.settings import LoaderSettings
from pipelines.data import bands
from pipelines.data.annotations.masks import MaskColumn
from pipelines.data.data import Data
from pipelines.data.dataset import Dataset
from pipelines.data.examples import Examples, first_readable
from pipelines.data.formats import unread
from pipelines.data.formats.reading import boxes_hint
from pipelines.data.images import ImageLoader
from pipelines.data.index import FileIndex
from pipelines.data.labels import classes
from pipelines.data.labels.cells import offset_of
from pipelines.data.leftovers import Leftovers
from pipelines.data.splits.holdout import divide
from pipelines.data.splits.stated import Splitter

EXAMPLES_TRIED = 20


def open_data(
    dataset: Dataset,
    root: Path,
    inherited: Sequence[str] = (),
    uses_labels: bool = True,
    has_relative_crop: bool = False,
    loader: LoaderSettings | None = None,
) -> Data:
    """Return a new run's data, divided as the settings ask. `inherited` classes come first."""
    index, earlier_errors = open_index(dataset, root, loader), faults_so_far()
    # A root of boxes fails as other data, or seems to have one class. The user must learn why.
    takes_boxes, takes_masks = "boxes" in dataset.fields, "mask" in dataset.fields
    try:
        data = list_data(dataset, index, inherited=inherited, has_relative_crop=has_relative_crop)
    except UserError as error:
        # Masks may be drawn from annotation files, so an error in one needs no such hint.
        is_in_annotation = isinstance(error, DataError) and error.kind.endswith(" annotation")
        if takes_boxes or (takes_masks and is_in_annotation):
            raise
        if "image_boxes" not in str(error) and (hint := boxes_hint(index)):
            raise UserError(f"{hint} As it is: {error}") from error
        is_about_files = takes_masks and not isinstance(error, DataError)
        if is_about_files and (hint := unread.describe_first(root, map(str, index.unclaimed()))):
            raise UserError(f"{error} {hint}") from error
        raise
    has_no_classes = uses_labels and "label" in dataset.fields and len(data.schema.classes) < 2
    is_suspect = has_no_classes or faults_so_far() > earlier_errors
    if not (takes_boxes or takes_masks) and is_suspect and (hint := boxes_hint(index)):
        report(DataError(hint, kind="boxes"))
    del index  # It may hold a million names.
    data = data.divided(divide(data.table, data.labels, data.dataset))
    _warn_of_absent_classes(data)
    _require_something_to_learn(data)
    return _with_band_statistics(data)


def open_index(dataset: Dataset, root: Path, loader: LoaderSettings | None) -> FileIndex:
    """Return the root's index, which knows what the settings leave out and skip."""
    names, loader = dataset.adapted.settings.leave_out or (), loader or LoaderSettings()
    leftovers = Leftovers((names,) if isinstance(names, str) else names)
    if loader.on_bad_file == "skip":
        leftovers.max_bad_share = loader.max_bad_share
    return FileIndex(root, leftovers)


def list_data(
    dataset: Dataset,
    index: FileIndex,
    trained: Schema | None = None,
    inherited: Sequence[str] = (),
    has_relative_crop: bool = False,
    saved_names: Container[str] | None = None,
) -> Data:
    """Return the data with the splits that it states itself, and with nothing held out.

    `trained` holds it to a run's size and classes. The `Splitter` explains `saved_names`.
    """
    dataset = dataset.as_trained(trained) if trained else dataset
    splitter = Splitter(index, saved_names)
    table = dataset.adapted.reader.list_examples(index, splitter)
    index.log_leftovers()
    skipped = index.leftovers.log_skipped(len(table))
    if not trained:  # A run's settings need not all apply to other data that it is scored on.
        index.leftovers.require_settings_used()
    if not len(table.rows_of("train")):
        raise UserError(f"{index.root} has no training examples.")
    if size := dataset.adapted.reader.choose_size(table, dataset.adapted.images):
        dataset = replace(dataset, size=size)
    if not trained and (raster := _detect_raster(dataset, table)):
        dataset = replace(dataset, raster=raster)
        if table.sources:  # Their functions belong to the dataset that decodes only pictures.
            table = dataset.adapted.reader.list_examples(index, splitter)
    has_nodata = dataset.adapted.settings.nodata not in (None, "none")
    if has_nodata and not (trained or dataset.raster or isinstance(table.annotations, MaskColumn)):
        raise UserError(
            "dataset.nodata does not apply to 8-bit pictures with no masks. Leave it out."
        )
    table, schema = _with_schema(dataset, table, trained, inherited)
    images = _image_loader(dataset, has_relative_crop)
    data = Data(dataset=dataset, table=table, images=images, schema=schema, skipped=skipped)

    def first_size() -> Size:
        return trained.fixed_size if trained else schema.size_of(first_readable(table, data.load))

    frame = images.geometry.choose_frame(first_size)
    if frame and images.geometry.required_size not in (None, frame.size):
        raise UserError(f"dataset.size is set, but {type(dataset).__name__}.frame does not use it.")
    sized = dataset.update_schema(replace(schema, size=frame.size if frame else None))
    return replace(data, frame=frame, schema=sized)


def _image_loader(dataset: Dataset, has_relative_crop: bool) -> ImageLoader:
    images = dataset.adapted.images
    return replace(images, geometry=replace(images.geometry, has_relative_crop=has_relative_crop))


def _detect_raster(dataset: Dataset, table: Examples) -> Raster | None:
    parts, train = dataset.adapted, table.rows_of("train")
    names = (table.files[0] if table.files else table.names)[train]
    return bands.raster_of(
        parts.settings, lambda number: parts.reader.load(table, train[number], parts.images), names
    )


def _warn_of_absent_classes(data: Data) -> None:
    used = set(np.unique(data.labels[np.concatenate(list(data.splits.values()))]).tolist())
    counts = enumerate(zip(data.schema.classes, data.schema.class_counts, strict=True))
    if absent := [name for index, (name, count) in counts if index in used and not count]:
        cause = f"train has no example of {some(absent, 10)}, which val or test has."
        warn(f"{cause} Add some, or remove the class.", kind="absent class", where=data.root)


def _require_something_to_learn(data: Data) -> None:
    annotations = data.table.annotations
    # A small dataset.limit is for a quick try, in which the examples may happen to be empty.
    rows = data.table.rows_of("train") if data.dataset.limit else data.splits["train"]
    if annotations and (cause := annotations.why_nothing_to_learn(rows)):
        for row in rows[:EXAMPLES_TRIED]:  # Examples that do not load are the likelier cause.
            data.load(row)
        report(DataError(cause, kind="nothing to learn", where=data.root))


def _with_band_statistics(data: Data) -> Data:
    """Measure a raster's bands on train alone, and put the statistics into the fields' specs."""
    if not (raster := data.dataset.raster):
        return data
    rows, field = data.splits["train"], data.schema.images[0]
    raster = bands.measured(raster, lambda number: data.load(rows[number])[field], len(rows))
    window = ", clipped from {:g} to {:g}".format(*raster.window) if raster.window else ""
    used = f"bands {some(raster.bands, 20)} of {raster.form}{window}"
    log.info("The images are %s; shown as %s.", used, some(raster.colours))
    dataset = replace(data.dataset, raster=raster)
    fields = data.schema.fields.items()
    specs = {name: replace(spec, raster=spec.raster and raster) for name, spec in fields}
    images = _image_loader(dataset, data.geometry.has_relative_crop)
    return replace(data, dataset=dataset, images=images, schema=replace(data.schema, fields=specs))


def _with_schema(
    dataset: Dataset, table: Examples, trained: Schema | None, inherited: Sequence[str]
) -> tuple[Examples, Schema]:
    """Number the classes, with one map for all splits. A flat folder has no label field."""
    specs = {
        name: replace(spec, classes=table.classes.get(name, spec.classes))
        for name, spec in dataset.adapted.images.specs.items()
        if spec.kind not in (Kind.LABEL, Kind.ONE_HOT) or name in table.columns
    }
    names: tuple[str, ...] = ()
    spare = 0
    if label := Schema(fields=specs, size=None).class_field:
        if not table.classes.get(label):
            table = classes.spelled_alike(table, label, dataset.similar_classes)
        own = (trained and trained.classes) or table.classes.get(label)
        own = own or tuple(classes.ordered_classes(table.columns[label], dataset.num_classes))
        names = tuple(dict.fromkeys([*inherited, *own]))
        table = classes.with_slots(table, label, names)
        specs[label] = replace(specs[label], classes=names)
        spare = max(0, (dataset.num_classes or 0) - len(names))
    if trained:
        table, specs = _renumber_as_trained(table, specs, trained)
        pixel_counts = trained.pixel_counts
    else:
        specs, pixel_counts = _with_offsets(table, specs), _count_training_pixels(table)
    return table, Schema(
        fields=specs,
        size=None,
        shapes=table.shapes,
        classes=names,
        spare_classes=spare,
        pixel_counts=pixel_counts,
    )


def _renumber_as_trained(
    table: Examples, specs: dict[str, FieldSpec], trained: Schema
) -> tuple[Examples, dict[str, FieldSpec]]:
    """Put tags, values and the classes of masks and boxes in the order that a run learned them."""
    specs = dict(specs)
    for name, spec in specs.items():
        if spec.kind is Kind.VALUE and name in table.classes:
            specs[name] = trained.fields[name]
            table = classes.with_entries(table, name, specs[name].classes, may_lack=name == "tags")
        elif spec.holds_ids and spec.kind is not Kind.LABEL:
            trained_names = trained.fields[name].classes
            specs[name] = replace(spec, classes=trained_names)
            renumbered = None
            if table.annotations and name in table.classes:
                renumbered = table.annotations.renumber(spec.classes, trained_names)
            if renumbered:
                table = replace(table, annotations=renumbered)
            elif spec.classes != trained_names[: len(spec.classes)]:
                both = f"{some(spec.classes)}; the run, {some(trained_names)}"
                raise UserError(f"This {name} has the classes {both}.")
    return table, specs


def _with_offsets(table: Examples, specs: dict[str, FieldSpec]) -> dict[str, FieldSpec]:
    """Give an offset to each column of values that float32 could not hold."""
    specs = dict(specs)
    for name, column in table.columns.items():
        if name in specs and specs[name].kind is Kind.VALUE and column.dtype == np.float64:
            specs[name] = replace(specs[name], offset=offset_of(column.reshape(len(table), -1)))
    return specs


def _count_training_pixels(table: Examples) -> tuple[int, ...]:
    """The held-out part counts too, so that all folds have one objective."""
    if table.pixel_counts is None:
        return ()
    return tuple(table.pixel_counts[table.rows_of("train")].sum(axis=0, dtype=np.int64).tolist())
