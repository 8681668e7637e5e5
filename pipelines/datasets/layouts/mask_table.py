"""A competition's table of masks as run lengths, with a row for each image, class or object."""

from collections import defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from pipelines.core.errors import DataError, UserError, collecting, warn
from pipelines.core.names import SPLITS, closest_named, split_in
from pipelines.datasets.annotations.classes import ordered_classes
from pipelines.datasets.examples import Examples, relative, text_column, texts
from pipelines.datasets.layouts import table_images
from pipelines.datasets.layouts.rows import Rows
from pipelines.io import run_lengths
from pipelines.io.cells import INDEX_NAME, Syntax
from pipelines.io.decoding import Decoder
from pipelines.io.folders import EXTENSIONS, entries

MEASURED = 16  # images
LONGEST_LINE = 1 << 28  # a whole slide's mask is one cell


def mask_tables(root: Path, given: Path | None) -> dict[str, list[Path]]:
    """By split. Empty if the root has no table with run lengths in it."""
    if given:
        return {"train": [root / given.expanduser()]}
    found: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in (each for each in entries(root) if each.suffix.lower() in (".csv", ".tsv")):
        with suppress(UserError), collecting():
            if "submission" not in path.name.lower() and _runs_column(_rows({"train": [path]})):
                found[split_in(path.stem) or "train"][path] = path.stem
    mend = "Choose with dataset.mask_table."
    chosen = {k: closest_named(found[k], k, mend) for k in SPLITS if k in found}
    return chosen if "train" in chosen else {}


def listed_masks(root: Path, tables: dict[str, list[Path]], image_dir: Path | None) -> Examples:
    """A row for each image. `given` has its runs' starts, ends and classes, as int64 bytes."""
    rows, finder = _rows(tables), table_images.Finder("")
    if not (column := _runs_column(rows)):
        raise UserError(f"{rows.listing} None has run lengths, such as `1 3 10 5`.")
    free = [name for name in rows.names if name != column and not INDEX_NAME.fullmatch(name)]
    by_class = next(filter(run_lengths.CLASS_COLUMN.fullmatch, free), None)
    folders = [root / image_dir.expanduser()] if image_dir else table_images.folders_in(root)
    free = [name for name in free if name != by_class]
    images = table_images.image_column(rows, free, folders, finder, "Leave only that one in it.")
    cells = rows.column(images).tolist()
    labels = (
        rows.column(by_class).tolist() if by_class else [table_images.class_in(c) for c in cells]
    )
    labels = [label.removesuffix(".0") for label in labels]
    every = np.arange(len(rows))
    runs, places = rows.parsed(column, every, run_lengths.parsed, run_lengths.parsed(""))
    names = ordered_classes(
        (k for k, at in zip(labels, places, strict=True) if len(runs[at])), None
    )
    if "" in names and names[1:]:
        row = next(row for row in every.tolist() if not labels[row] and len(runs[places[row]]))
        raise rows.fault(row, "it has run lengths and no class.")
    if len(names) > 254:
        raise UserError(f"{rows.tables[0].path} has {len(names):,} classes, and 254 is the most.")

    found: dict[tuple[str, str], list[np.ndarray]] = {}
    firsts: dict[tuple[str, str], int] = {}
    for split in tables:
        own = every[rows.splits == split]
        folder = table_images.image_folder(
            table_images.sample(rows, images, own), split, folders, finder, "image_dir"
        )
        paths = finder.paths(rows, images, own, folder, root)
        for row, path in zip(own, paths, strict=True):
            spans = runs[places[row]]
            level = np.full((len(spans), 1), names.index(labels[row]) + 1 if len(spans) else 0)
            found.setdefault((split, path), []).append(np.hstack([spans, level]))
            firsts.setdefault((split, path), row)
        # A table that has no empty mask lists only the images with something in them.
        if list(tables) == ["train"] and all(map(len, runs)):
            found |= {(split, path): [] for path in _unlisted(root, folder, set(paths))}
    given = [np.vstack([np.zeros((0, 3), np.int64), *each]) for each in found.values()]
    if shared := sum(map(_classes_overlap, given)):
        cause = f"classes overlap in {shared:,} image(s). A pixel has one, so the later class wins."
        warn(cause, kind="overlapping classes", where=rows.tables[0].path)
    splits, files = map(texts, zip(*found, strict=True))
    where = [rows.fault(firsts[k], "").where if k in firsts else str(root / k[1]) for k in found]
    clean = f", and {len(found) - len(firsts):,} images that it leaves out, as empty"
    layout = f"the run lengths in {relative(rows.tables[0].path, root)}, column {column}"
    return Examples(
        root=root,
        layout=layout + clean * (len(found) > len(firsts)),
        names=files,
        splits=splits,
        files=(files,),
        given=texts([each.tobytes() for each in given]),
        columns={"path": text_column(files)},
        classes={"mask": ("background", *(name or "foreground" for name in names))},
        wording={"image_column": images, "id_column": images},
        places=(texts(where), texts([""] * len(where))),
    )


def require_columns(table: Examples, decoder: Decoder) -> None:
    """Some competitions count along the rows, which shows unless the images are square."""
    assert table.given is not None
    fits = np.zeros(2)
    for row in islice(filter(table.given.__getitem__, range(len(table))), MEASURED):
        with suppress(DataError):
            runs = np.frombuffer(table.given[row], np.int64).reshape(-1, 3)
            sides = decoder.sides_of(decoder.open(table.path(row)))
            fits += [run_lengths.continued(runs, side) for side in sides]
    if fits[1] > 1.05 * fits[0] + 5:
        raise UserError(
            f"The run lengths in {table.root} seem to go along the rows, and not down the columns. "
            "Set dataset.run_order=rows, or else columns."
        )


def _rows(tables: dict[str, list[Path]]) -> Rows:
    return Rows(tables, Syntax(), LONGEST_LINE)


def _runs_column(rows: Rows) -> str | None:
    def has_runs(name: str) -> bool:
        cells = [each for each in rows.column(name) if each.lower() not in run_lengths.EMPTY][:100]
        return 2 * sum(bool(run_lengths.CELL.fullmatch(each)) for each in cells) > len(cells)

    is_unnamed = not rows.tables[0].header
    named = (name for name in rows.names if is_unnamed or run_lengths.COLUMN.search(name))
    return next(filter(has_runs, named), None)


def _unlisted(root: Path, folder: Path, listed: set[str]) -> list[str]:
    """None are taken from a folder that may hold the test images too."""
    there = (relative(p, root) for p in entries(folder) if p.name.lower().endswith(EXTENSIONS))
    others = [path for path in there if path not in listed]
    if not others or "train" in map(split_in, Path(relative(f"{folder}/", root)).parts):
        return others
    cause = f"not used: {len(others):,} image(s) have no row. If they are empty, give each one."
    warn(cause, kind="unlabelled", where=folder)
    return []


def _classes_overlap(runs: np.ndarray) -> bool:
    starts, ends, levels = runs[runs[:, 0].argsort()].T
    return bool(((starts[1:] < ends[:-1]) & (levels[1:] != levels[:-1])).any())
