"""Detecting a root's annotation format, parsing its files, and caching the result."""

import functools
import gc
import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

from pipelines.core.errors import DataError, UserError, collect_errors, report, warn
from pipelines.data.formats import coco, cvat, label_studio, labelme, table, voc, yolo
from pipelines.data.formats.base import AnnotationFormat, normalize_coordinates
from pipelines.data.formats.files import AnnotationFiles, AnnotationSettings
from pipelines.data.formats.packed import PackedImage, PackedShapes, pack_annotations
from pipelines.data.layouts.rows import TABLE_ENDINGS
from pipelines.io import cache_folder, storage

FORMATS = {
    "coco": coco.FORMAT,
    "yolo": yolo.FORMAT,
    "voc": voc.FORMAT,
    "labelme": labelme.FORMAT,
    "label_studio": label_studio.FORMAT,
    "cvat": cvat.FORMAT,
    "table": table.FORMAT,
}
# The built-in formats read only these files and settings, so the cache key needs no others.
CACHE_KEY_ENDINGS = (".json", ".txt", ".xml", ".yaml", ".yml", ".names", ".labels", *TABLE_ENDINGS)
CACHE_KEY_SETTINGS = (
    "format",
    "annotations",
    "box_format",
    "stated_size",
    "label_column",
    "group_column",
    "disagreements",
    "leave_out",
    "max_pixels",
)
CACHE_FILE = "annotations.npz"


class ParsedAnnotations(NamedTuple):
    """A root's annotations, packed into arrays."""

    format_name: str  # a key of `get_candidate_formats`
    images: list[PackedImage]
    shapes: PackedShapes
    classes: list[str]  # the class names in order, if the format defines an order
    description: str  # text that follows the format's title in the log


def get_candidate_formats(settings: AnnotationSettings) -> dict[str, AnnotationFormat]:
    """Return, by name, the format that dataset.format chooses, or else all built-in formats.

    The setting is a built-in format's name, or the import path of any other format.
    """
    name = settings.format
    if name is None:
        return FORMATS

    annotation_format = FORMATS.get(name)
    if annotation_format is None and "." in name:
        with suppress(ImportError, AttributeError, ValueError):
            annotation_format = pkgutil.resolve_name(name)
    if not isinstance(annotation_format, AnnotationFormat):
        raise UserError(f"dataset.format={name} is not valid. Expected: {', '.join(FORMATS)}.")
    return {name: annotation_format}


def parse_annotations(files: AnnotationFiles) -> ParsedAnnotations | None:
    """Return the root's annotations, from the cache if possible, or None if it has none.

    A new result is cached, unless it has errors or comes from a user's own format.
    """
    is_built_in = files.settings.format in (None, *FORMATS)
    if not is_built_in or not cache_folder.is_writable():
        return _parse_files(files)

    key = _compute_cache_key(files)
    damaged_inode = 0
    if folder := cache_folder.find_entry("indexes", key):
        with suppress(BadZipFile, ValueError):
            return _load_from_cache(folder / CACHE_FILE, files)
        damaged_inode = folder.stat().st_ino

    # Problems are collected first, because the cache entry must store the warnings.
    problems: list[DataError] = []
    try:
        with collect_errors() as problems:
            parsed = _parse_files(files)
    finally:
        for problem in problems:
            _report_problem(problem)

    has_errors = bool(files.leftovers.skipped) or not all(
        problem.is_warning for problem in problems
    )
    if parsed and not has_errors and not any(image.errors for image in parsed.images):
        save = functools.partial(_save_to_cache, parsed, problems, files)
        cache_folder.get_or_build_entry("indexes", key, save, damaged_inode)
    return parsed


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector during the block.

    Parsing creates millions of objects and no cycles, and the collector would scan them repeatedly.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def _parse_files(files: AnnotationFiles) -> ParsedAnnotations | None:
    """Detect the root's format and parse its files, or return None if no format has any files.

    Raises a `UserError` if the root has files in several formats.
    """
    formats = get_candidate_formats(files.settings)
    files_by_format = {}
    for format_name, annotation_format in formats.items():
        if names := annotation_format.find_files(files):
            files_by_format[format_name] = names

    # A run from before these formats were read chose among the others, and still does.
    if files.is_for_old_run and not files.settings.format:
        older = {
            key: names for key, names in files_by_format.items() if not FORMATS[key].read_labels
        }
        files_by_format = older or files_by_format

    if not files_by_format:
        return None
    if len(files_by_format) > 1:
        examples = " and ".join(
            f"{formats[key].title} ({names[0]})" for key, names in files_by_format.items()
        )
        choices = " or ".join(files_by_format)
        raise UserError(f"{files.root} has {examples}. Choose with dataset.format={choices}.")

    [(format_name, names)] = files_by_format.items()
    files.index.claim(names)
    images, classes, description = formats[format_name].read(files, names)
    if files.settings.stated_size == "scale":
        images = map(normalize_coordinates, images)
    packed_images, shapes = pack_annotations(images, files.needs_outlines)
    return ParsedAnnotations(format_name, packed_images, shapes, list(classes), description)


def _report_problem(problem: DataError) -> None:
    """Pass on a collected problem, as a warning or as an error."""
    if problem.is_warning:
        warn(problem.cause, kind=problem.kind, where=problem.where)
    else:
        report(problem)


def _save_to_cache(
    parsed: ParsedAnnotations, warnings: list[DataError], files: AnnotationFiles, folder: Path
) -> None:
    """Write parsed annotations to a cache folder, with the side effects that parsing had."""
    metadata = {
        "format": parsed.format_name,
        "images": parsed.images,
        "classes": parsed.classes,
        "description": parsed.description,
        "warnings": [(warning.cause, warning.kind, warning.where) for warning in warnings],
        "claimed": sorted(files.index.claimed),
        "counts": files.leftovers.counts,
        "matched": sorted(files.leftovers.matched_entries),
    }
    parsed.shapes.save(folder / CACHE_FILE, metadata)


def _load_from_cache(file: Path, files: AnnotationFiles) -> ParsedAnnotations:
    """Return cached annotations, and replay the warnings, claims and counts of their parsing."""
    shapes, metadata = PackedShapes.load(file)
    for cause, kind, where in metadata["warnings"]:
        warn(cause, kind=kind, where=where)
    files.index.claimed.update(metadata["claimed"])
    files.leftovers.counts |= metadata["counts"]
    files.leftovers.matched_entries.update(metadata["matched"])

    images = list(map(PackedImage._make, metadata["images"]))
    return ParsedAnnotations(
        metadata["format"], images, shapes, metadata["classes"], metadata["description"]
    )


def _compute_cache_key(files: AnnotationFiles) -> str:
    """Return a hash of all that parsing depends on: code, settings, image names and other files."""
    names = dict.fromkeys([*files.names, *files.index.non_image_files, "../data.yaml"])
    paths = (
        os.path.join(files.root, name) for name in names if name.lower().endswith(CACHE_KEY_ENDINGS)
    )
    image_names = "\0".join(files.index.images).encode(errors="surrogateescape")
    settings = [getattr(files.settings, key) for key in CACHE_KEY_SETTINGS]
    return storage.compute_digest(
        [
            "annotations",
            _hash_source_code(),
            files.root,
            files.outline_use,
            files.is_for_old_run,
            settings,
            image_names,
            *map(storage.get_file_stamp, paths),
        ]
    )


@functools.cache
def _hash_source_code() -> str:
    """Return a hash of the packages that parsing uses, so that changed code misses the cache."""
    package = Path(__file__).parents[2]
    sources = [
        path for folder in ("core", "data", "io") for path in (package / folder).rglob("*.py")
    ]
    return storage.compute_digest(path.read_bytes() for path in sorted(sources))
