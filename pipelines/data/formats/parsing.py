"""Finding a root's annotation format and parsing its files. The result is cached."""

import functools
import gc
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

from pipelines.core.errors import DataError, UserError, collecting, report, warn
from pipelines.data.formats import coco, labelme, table, voc, yolo
from pipelines.data.formats.base import AnnotationFormat, normalize
from pipelines.data.formats.files import AnnotationFiles, AnnotationSettings
from pipelines.data.formats.packed import PackedImage, Shapes, pack
from pipelines.data.layouts.rows import TABLE_ENDINGS
from pipelines.io import cache_folder, storage

FORMATS = {
    "coco": coco.FORMAT,
    "yolo": yolo.FORMAT,
    "voc": voc.FORMAT,
    "labelme": labelme.FORMAT,
    "table": table.FORMAT,
}
# The built-in formats read no other files, and no other settings.
ENDINGS = (".json", ".txt", ".xml", ".yaml", ".yml", ".names", ".labels", *TABLE_ENDINGS)
SETTINGS = (
    *("format", "annotations", "box_format", "stated_size"),
    *("label_column", "group_column", "leave_out", "max_pixels"),
)
FILE = "annotations.npz"


class Parsed(NamedTuple):
    format: str  # its key in `formats_to_try`
    images: list[PackedImage]
    shapes: Shapes
    classes: list[str]  # where the format gives them an order
    description: str


def formats_to_try(settings: AnnotationSettings) -> dict[str, AnnotationFormat]:
    """dataset.format is a built-in format's name, or the import path of any other."""
    if (name := settings.format) is None:
        return FORMATS
    format = FORMATS.get(name)
    if format is None and "." in name:
        with suppress(ImportError, AttributeError, ValueError):
            format = pkgutil.resolve_name(name)
    if not isinstance(format, AnnotationFormat):
        raise UserError(f"dataset.format={name} is not valid. Expected: {', '.join(FORMATS)}.")
    return {name: format}


def parse_annotations(files: AnnotationFiles) -> Parsed | None:
    """Return the root's annotations, or None if it has none. Files with errors are not cached."""
    if files.settings.format not in (None, *FORMATS) or not cache_folder.is_writable():
        return _parse(files)
    key, damaged = _cache_key(files), 0
    if folder := cache_folder.find("indexes", key):
        with suppress(BadZipFile, ValueError):
            return _load(folder / FILE, files)
        damaged = folder.stat().st_ino
    problems: list[DataError] = []
    try:
        with collecting() as problems:
            parsed = _parse(files)
    finally:
        for problem in problems:
            _repeat(problem)
    has_errors = files.leftovers.skipped or not all(problem.is_warning for problem in problems)
    if parsed and not has_errors and not any(image.errors for image in parsed.images):
        save = functools.partial(_save, parsed, problems, files)
        cache_folder.cached("indexes", key, save, damaged)
    return parsed


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Parsing makes millions of objects and no cycles, which the collector would search again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def _parse(files: AnnotationFiles) -> Parsed | None:
    formats = formats_to_try(files.settings)
    present = {key: names for key in formats if (names := formats[key].find_files(files))}
    if len(present) > 1:
        both = " and ".join(f"{formats[key].title} ({names[0]})" for key, names in present.items())
        choices = " or ".join(present)
        raise UserError(f"{files.root} has {both}. Choose with dataset.format={choices}.")
    if not present:
        return None
    [(key, names)] = present.items()
    files.index.claim(names)
    images, classes, description = formats[key].read(files, names)
    if files.settings.stated_size == "scale":
        images = map(normalize, images)
    return Parsed(key, *pack(images, files.needs_outlines), list(classes), description)


def _repeat(problem: DataError) -> None:
    if problem.is_warning:
        warn(problem.cause, kind=problem.kind, where=problem.where)
    else:
        report(problem)


def _save(parsed: Parsed, warnings: list[DataError], files: AnnotationFiles, folder: Path) -> None:
    about = {
        "format": parsed.format,
        "images": parsed.images,
        "classes": parsed.classes,
        "description": parsed.description,
        "warnings": [(warning.cause, warning.kind, warning.where) for warning in warnings],
        "claimed": sorted(files.index.claimed),
        "counts": files.leftovers.counts,
        "matched": sorted(files.leftovers.matched),
    }
    parsed.shapes.save(folder / FILE, about)


def _load(file: Path, files: AnnotationFiles) -> Parsed:
    """Return a cached result, and repeat what parsing said and claimed."""
    shapes, about = Shapes.load(file)
    for cause, kind, where in about["warnings"]:
        warn(cause, kind=kind, where=where)
    files.index.claimed.update(about["claimed"])
    files.leftovers.counts |= about["counts"]
    files.leftovers.matched.update(about["matched"])
    images = list(map(PackedImage._make, about["images"]))
    return Parsed(about["format"], images, shapes, about["classes"], about["description"])


def _cache_key(files: AnnotationFiles) -> str:
    names = dict.fromkeys([*files.names, *files.index.others, "../data.yaml"])
    paths = (os.path.join(files.root, name) for name in names if name.lower().endswith(ENDINGS))
    images = "\0".join(files.index.images).encode(errors="surrogateescape")
    settings = [getattr(files.settings, key) for key in SETTINGS]
    about = ["annotations", _code_version(), files.root, files.needs_outlines, settings, images]
    return storage.digest([*about, *map(storage.stamp, paths)])


@functools.cache
def _code_version() -> str:
    package = Path(__file__).parents[2]
    sources = [
        path for folder in ("core", "data", "io") for path in (package / folder).rglob("*.py")
    ]
    return storage.digest(path.read_bytes() for path in sorted(sources))
