"""From a root to a table of annotated images, in whichever format the root has."""

import os
import pkgutil
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core.errors import DataError, UserError, collecting, report, warn
from pipelines.core.names import SPLITS, some
from pipelines.data.examples import Examples, from_files, relative, texts
from pipelines.data.formats import coco, labelme, table, voc, yolo
from pipelines.data.formats.base import AnnotatedImage, AnnotationFormat, normalize
from pipelines.data.formats.files import AnnotationFiles, AnnotationSettings
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import one_spelling, ordered_classes
from pipelines.data.splits.folders import split_in_path
from pipelines.data.splits.stated import Listing, Splitter

FORMATS = {
    "coco": coco.FORMAT,
    "yolo": yolo.FORMAT,
    "voc": voc.FORMAT,
    "labelme": labelme.FORMAT,
    "table": table.FORMAT,
}


class AnnotatedExamples(NamedTuple):
    examples: Examples
    images: list[AnnotatedImage]  # one for each example
    classes: list[str]
    format: AnnotationFormat


def read_annotations(
    index: FileIndex,
    splitter: Splitter,
    settings: AnnotationSettings,
    image_sets: tuple[str, ...] = ("Main",),
) -> AnnotatedExamples | None:
    """Return the root's annotated images with their splits, or None if it has no annotations."""
    files = AnnotationFiles(index, settings)
    if not (detected := _detect_format(files)):
        return None
    format, names = detected
    index.claim(names)
    images, stated_classes, description = format.read(files, names)
    if format.lists_empty_images:
        if settings.unannotated == "skip":
            images = [image for image in images if image.shapes]
    else:
        setting = settings.unannotated or ("empty" if format.omits_empty_images else None)
        images += _find_unannotated(index, images, setting)
        if setting == "skip":
            images = [image for image in images if image.where]
    if settings.stated_size == "scale":
        images = list(map(normalize, images))
    if settings.stated_size:
        images = [replace(image, size=(0, 0)) for image in images]
    images.sort(key=lambda image: image.path)
    examples, rows = splitter.split(
        _to_listing(index.root, format.title + description, images, image_sets)
    )
    # Sorted by split, with a saved run's left-out examples last.
    ranks = [SPLITS.index(split) if split in SPLITS else len(SPLITS) for split in examples.splits]
    order = _without_repeats(examples, np.argsort(ranks, kind="stable"))
    images = [images[row] for row in rows[order]]
    classes = _unify_classes(images, list(stated_classes), settings, index.root)
    return AnnotatedExamples(examples.take(order), images, classes, format)


def no_annotations_error(index: FileIndex, settings: AnnotationSettings) -> UserError:
    titles = some([format.title for format in _formats_to_try(settings).values()])
    message = f"{index.root} has no boxes beside its images. It needs one of: {titles}."
    if (index.root / "annotations.xml").exists():
        return UserError(f"{message} Export CVAT's own XML as COCO.")
    return UserError(message + table.why_no_boxes(AnnotationFiles(index, settings)))


def boxes_hint(index: FileIndex) -> str:
    """Return advice for a dataset that cannot use boxes, if the root holds any, or else ""."""
    with suppress(UserError, OSError), collecting():
        files = AnnotationFiles(index, AnnotationSettings())
        for format in FORMATS.values():
            if format.find_files(files):
                return f"{index.root} holds boxes, in {format.title}. Use dataset=image_boxes."
    return ""


def _formats_to_try(settings: AnnotationSettings) -> dict[str, AnnotationFormat]:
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


def _detect_format(files: AnnotationFiles) -> tuple[AnnotationFormat, list[str]] | None:
    present = {}
    for key, format in _formats_to_try(files.settings).items():
        if names := format.find_files(files):
            present[key] = format, names
    if len(present) > 1:
        both = " and ".join(f"{format.title} ({names[0]})" for format, names in present.values())
        choices = " or ".join(present)
        raise UserError(f"{files.root} has {both}. Choose with dataset.format={choices}.")
    return next(iter(present.values()), None)


def _find_unannotated(
    index: FileIndex, images: list[AnnotatedImage], setting: str | None
) -> list[AnnotatedImage]:
    """Return the images beside annotated ones that have no annotation.

    Tools write no file for an empty image, and also none for an image that nobody looked at.
    """
    splits_in_folder = defaultdict(set)
    for image in images:
        splits_in_folder[os.path.dirname(image.path)].add(image.split)
    stems = {os.path.splitext(image.path)[0] for image in images}
    others = [name for name in index.images if os.path.splitext(name)[0] not in stems]
    for folder, count in Counter(map(os.path.dirname, others)).items():
        if folder not in splits_in_folder and split_in_path(folder):
            cause = f"not used: none of its {count:,} image(s) is annotated."
            warn(cause, kind="unlabelled", where=index.root / folder)
    beside = [name for name in others if os.path.dirname(name) in splits_in_folder]
    if beside and not setting:
        cause = f"{len(beside):,} image(s) have no annotation, such as {some(beside, 3)}."
        if 4 * len(beside) > len(stems):
            remedy = "Set dataset.unannotated=empty if they show no objects, or else skip."
            report(DataError(f"{cause} {remedy}", kind="unlabelled", where=index.root))
        else:
            remedy = "They count as showing no objects; dataset.unannotated=skip leaves them out."
            warn(f"{cause} {remedy}", kind="unlabelled", where=index.root)
    unannotated = []
    for name in beside:  # An image in a folder of one split belongs to that split.
        split, *other_splits = splits_in_folder[os.path.dirname(name)]
        unannotated.append(AnnotatedImage(name, "", split=None if other_splits else split))
    return unannotated


def _to_listing(
    root: Path, layout: str, images: list[AnnotatedImage], image_sets: tuple[str, ...]
) -> Listing:
    examples = from_files(root, layout, [[image.path] for image in images])
    places = texts([image.where or str(root / image.path) for image in images])
    examples = replace(examples, places=(places, np.full(len(images), "")))
    if any(image.group for image in images):  # An empty image needs no group, and is its own.
        groups = [image.group or ("" if image.shapes else image.path) for image in images]
        examples = replace(examples, groups=texts(groups))
    folders = [os.path.dirname(image.path) for image in images]
    if not any(map(split_in_path, set(folders))):  # Perhaps only the label files are in splits.
        label_folders = [os.path.dirname(relative(image.where, root)) for image in images]
        if any(map(split_in_path, set(label_folders))):
            folders = label_folders
    return Listing(
        examples,
        stated=texts([image.split for image in images]),
        folders=texts(folders),
        image_sets=image_sets,
        is_labelled=np.array([bool(image.where) for image in images], bool),
        errors={row: image.errors for row, image in enumerate(images) if image.errors},
    )


def _without_repeats(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """Report each image that has two annotations in one split, and return the other rows."""
    first_rows: dict[tuple[str, str], int] = {}
    for row in rows.tolist():
        first = first_rows.setdefault((examples.splits[row], examples.names[row]), row)
        if first != row:
            cause = f"{examples.where(first)} annotates {examples.names[row]} too. Remove one."
            report(examples.fault(row, cause, "unmatched file"))
    return np.array(list(first_rows.values()), int)


def _unify_classes(
    images: list[AnnotatedImage], stated: list[str], settings: AnnotationSettings, root: Path
) -> list[str]:
    """Return the classes in order, and respell the shapes' labels where classes are merged."""
    used = ordered_classes((shape.label for image in images for shape in image.shapes), None)
    names = list(dict.fromkeys([*stated, *used]))
    if spellings := one_spelling(names, settings.similar_classes, root):
        for image in images:
            image.shapes = [shape._replace(label=spellings[shape.label]) for shape in image.shapes]
    return [name for name in names if spellings.get(name, name) == name]
