"""A competition's table of masks as run lengths, with a row for each image, class or object."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError, UserError, collecting, warn
from pipelines.core.names import SPLITS, closest_named, some, split_in
from pipelines.core.scenes import VAST
from pipelines.data.annotations.masks import MaskRunLengths
from pipelines.data.examples import Examples, from_files, relative, texts
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import ordered_classes
from pipelines.data.layouts import table_images
from pipelines.data.layouts.lists import ListSettings
from pipelines.data.layouts.mask_files import IMAGE_SETS
from pipelines.data.layouts.other_tables import LONGEST_LINE
from pipelines.data.layouts.rows import Rows, TablesBySplit
from pipelines.data.leftovers import BY_SETTING
from pipelines.data.lookup import class_in_id
from pipelines.data.splits.files import group_by_split
from pipelines.data.splits.stated import Listing, find_split_column, stated_by_tables
from pipelines.io import run_lengths
from pipelines.io.cells import INDEX_NAME, Syntax
from pipelines.io.decoding import Decoder
from pipelines.io.stored import Stored

MEASURED = 16  # images


def find_mask_tables(index: FileIndex, chosen: Path | None) -> TablesBySplit:
    """Return the tables with run lengths in them, by split. It is empty if none can be train."""
    if chosen:
        return {None: [index.root / chosen.expanduser()]}
    paths = []
    for path in index.other_files(index.root):
        if path.suffix.lower() in (".csv", ".tsv") and "submission" not in path.name.lower():
            with suppress(UserError), collecting():
                if _runs_columns(_rows({None: [path]})):
                    paths.append(path)
    groups = group_by_split(paths, index.root)
    if "train" in groups:
        groups.pop(None, None)
    elif None not in groups:
        return {}
    remedy = "Choose with dataset.mask_table."
    return {
        split: closest_named({path: path.stem for path in groups[split]}, split or "train", remedy)
        for split in (None, *SPLITS)
        if split in groups
    }


def list_mask_table(
    index: FileIndex,
    tables: TablesBySplit,
    image_dir: Path | None,
    by_rows: bool,
    is_lenient: bool,
    unannotated: str | None,
) -> tuple[Listing, Rows, list[str]]:
    """Return a row for each image with all of its runs, the tables' rows, and the columns used."""
    root, rows = index.root, _rows(tables)
    index.claim(table.path for table in rows.tables)
    for name in list(filter(index.leftovers.is_left_out, rows.names)):
        rows.names.remove(name)
        index.leftovers.count("column(s)", BY_SETTING, name)
    if not (runs_columns := _runs_columns(rows)):
        raise UserError(f"{rows.listing} None has run lengths, such as `1 3 10 5`.")
    runs_column, *other_columns = runs_columns
    if other_columns:
        cause = f"it has run lengths in {some(other_columns)}, and only {runs_column} is read."
        remedy = "Give each class a row, with a column called class."
        index.leftovers.refuse(",".join(other_columns), cause, rows.tables[0].path, remedy)
    free = [name for name in rows.names if name != runs_column and not INDEX_NAME.fullmatch(name)]
    class_column = next(filter(run_lengths.CLASS_COLUMN.fullmatch, free), None)
    split_column = find_split_column(rows, free)
    free = [name for name in free if name not in (class_column, split_column)]
    folders = [root / image_dir.expanduser()] if image_dir else table_images.folders_in(index, root)
    remedy = "Leave only that one in it."
    image_column = table_images.find_image_column(
        index, rows, free, folders, ListSettings(), remedy
    )
    runs, class_names, errors = _read_runs(rows, runs_column, image_column, class_column)
    stated = stated_by_tables(rows, split_column, is_lenient)
    # A table that has no empty mask lists only the images with something in them.
    omits_empty = len(set(stated)) == 1 and all(map(len, runs))
    rows_of: dict[tuple[str | None, str], list[int]] = defaultdict(list)  # by split and image
    folders_of = {}
    for split in dict.fromkeys(stated):
        own = np.flatnonzero(stated == split)
        names = table_images.sample_names(rows, image_column, own, ListSettings())
        folder = table_images.find_image_folder(
            index, names, split or "train", folders, "image_dir"
        )
        cells = rows.column(image_column)[own]
        paths = index.lookup.all_in_folder(folder, cells, root, rows.reporter(own))
        for row, path in zip(own.tolist(), paths, strict=True):
            rows_of[split, path].append(row)
        folders_of[split] = folder
    listed = {path for _, path in rows_of}
    for split, folder in folders_of.items():
        there = (relative(folder / name, root) for name in sorted(index.contents(folder).images))
        others = [path for path in there if path not in listed]
        listed.update(others)
        if unannotated == "empty" or (omits_empty and not unannotated and _is_train(root, folder)):
            rows_of |= {(split, path): [] for path in others}
        elif omits_empty and others and not unannotated:  # The test images may lie there too.
            cause = f"not used: {len(others):,} image(s) have no row."
            remedy = "If they are empty, give each one, or set dataset.unannotated=empty."
            warn(f"{cause} {remedy}", kind="unlabelled", where=folder)
        else:
            index.leftovers.count("image(s)", "as they have no row", some(others[:3]), len(others))
    no_runs = np.zeros((0, 3), np.int64)
    masks = [np.vstack([no_runs, *(runs[row] for row in own)]) for own in rows_of.values()]
    if overlapping := sum(map(_classes_overlap, masks)):
        cause = f"classes overlap in {overlapping:,} image(s). A pixel has one, so the later "
        cause += "class wins."
        warn(cause, kind="overlapping classes", where=rows.tables[0].path)
    layout = f"the run lengths in {relative(rows.tables[0].path, root)}, column {runs_column}"
    if unlisted := sum(not own for own in rows_of.values()):
        layout += f", and {unlisted:,} images that it leaves out, as empty"
    places = [
        rows.fault(own[0], "").where if own else str(root / path)
        for (_, path), own in rows_of.items()
    ]
    examples = replace(
        from_files(root, layout, [[path] for _, path in rows_of]),
        annotations=MaskRunLengths(texts(masks), by_rows),
        classes={"mask": ("background", *(name or "foreground" for name in class_names))},
        wording={"image_column": image_column, "id_column": image_column},
        places=(texts(places), texts([""] * len(places))),
    )
    image_errors = ([errors[row] for row in own if row in errors] for own in rows_of.values())
    listing = Listing(
        examples,
        stated=texts([split for split, _ in rows_of]),
        image_sets=IMAGE_SETS,
        errors={row: errors for row, errors in enumerate(image_errors) if errors},
    )
    return listing, rows, [image_column, runs_column]


def require_columns(table: Examples, decoder: Decoder) -> None:
    """Refuse runs that seem to go along the rows, and not down the columns."""
    assert table.annotations is not None
    masks, fits, contrasts = table.annotations.values, np.zeros(2), []
    for row in islice((row for row in range(len(table)) if len(masks[row])), MEASURED):
        with suppress(DataError):
            height, width = decoder.sides_of(opened := decoder.open(table.path(row)))
            fits += [run_lengths.continued(masks[row], side) for side in (height, width)]
            if 1 < height == width and height * width <= VAST:
                pixels = (
                    opened.pixels[:, :] if isinstance(opened, Stored) else decoder.decode(opened)
                )
                mask = np.asarray(run_lengths.painted(masks[row], height, width, by_rows=False))
                contrasts.append([_edge_contrast(pixels, m) for m in (mask, mask.swapaxes(0, 1))])
    # In a square image both orders give whole shapes, and only the picture's edges tell.
    follows_rows = [by_rows > 1.5 * by_columns for by_columns, by_rows in contrasts]
    if fits[1] > 1.05 * fits[0] + 5 or sum(follows_rows) > max(2, 0.6 * len(contrasts)):
        raise UserError(
            f"The run lengths in {table.root} seem to go along the rows, and not down the columns. "
            "Set dataset.run_order=rows, or else columns."
        )


def _edge_contrast(pixels: np.ndarray, mask: np.ndarray) -> float:
    """Return an image's mean gradient along a mask's outlines. Both are [height, width, bands]."""
    gradients = [
        np.abs(np.gradient(a.mean(axis=2, dtype=float))).sum(axis=0) for a in (pixels, mask)
    ]
    on_outlines = np.nan_to_num(gradients[0][gradients[1] > 0])
    return float(on_outlines.sum() / max(on_outlines.size, 1))


def _read_runs(
    rows: Rows, runs_column: str, image_column: str, class_column: str | None
) -> tuple[list[np.ndarray], list[str], dict[int, DataError]]:
    """Return each row's [runs, 3] starts, ends and classes from 1; the names; the errors."""
    labels = rows.column(class_column or image_column).tolist()
    labels = [(cell if class_column else class_in_id(cell)).removesuffix(".0") for cell in labels]
    every_row, spans, errors = np.arange(len(rows)), [], {}
    for row, cell in enumerate(rows.column(runs_column).tolist()):
        try:
            spans.append(run_lengths.parsed(cell))
        except ValueError as error:
            spans.append(run_lengths.parsed(""))
            errors[row] = rows.fault(row, str(error))
    names = ordered_classes((labels[row] for row in every_row if len(spans[row])), None)
    if "" in names and len(names) > 1:
        row = next(row for row in every_row.tolist() if not labels[row] and len(spans[row]))
        raise rows.fault(row, "it has run lengths and no class.")
    if len(names) > 254:
        raise UserError(f"{rows.tables[0].path} has {len(names):,} classes, and 254 is the most.")
    indices = {name: index for index, name in enumerate(names, 1)}
    runs = [
        np.column_stack([own, np.full(len(own), indices.get(label, 0))])
        for own, label in zip(spans, labels, strict=True)
    ]
    return runs, names, errors


def _rows(tables: TablesBySplit) -> Rows:
    return Rows(tables, Syntax(), LONGEST_LINE)


def _runs_columns(rows: Rows) -> list[str]:
    def has_runs(name: str) -> bool:
        cells = [each for each in rows.column(name) if each.lower() not in run_lengths.EMPTY][:100]
        return 2 * sum(bool(run_lengths.CELL.fullmatch(each)) for each in cells) > len(cells)

    is_unnamed = not rows.tables[0].header
    named = (name for name in rows.names if is_unnamed or run_lengths.COLUMN.search(name))
    return list(filter(has_runs, named))


def _is_train(root: Path, folder: Path) -> bool:
    return "train" in map(split_in, Path(relative(f"{folder}/", root)).parts)


def _classes_overlap(runs: np.ndarray) -> bool:
    starts, ends, levels = runs[runs[:, 0].argsort()].T
    return bool(((starts[1:] < ends[:-1]) & (levels[1:] != levels[:-1])).any())
