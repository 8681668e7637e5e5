"""From a root to a table of annotated images, in whichever format the root has."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core.errors import DataError, UserError, collecting, report, warn
from pipelines.core.names import SPLITS, some
from pipelines.data.examples import Examples, from_files, relative, texts
from pipelines.data.formats import table, unread
from pipelines.data.formats.base import AnnotationFormat
from pipelines.data.formats.files import AnnotationFiles, AnnotationSettings
from pipelines.data.formats.packed import CLASS, CORNERS, IS_CROWD, PackedImage, Shapes, rows_of
from pipelines.data.formats.parsing import FORMATS, formats_to_try, parse_annotations
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import one_spelling, ordered_classes
from pipelines.data.leftovers import BY_SETTING
from pipelines.data.lookup import stem_of
from pipelines.data.splits.folders import split_in_path
from pipelines.data.splits.stated import Listing, Splitter

FORMAT_SETTINGS = ("box_format", "stated_size", "label_column")
MANY_INVERTED = 0.25  # of the boxes


class AnnotatedExamples(NamedTuple):
    examples: Examples
    images: list[PackedImage]  # one for each example
    shapes: Shapes  # whose labels are the classes, in order
    format: AnnotationFormat


def read_annotations(
    index: FileIndex,
    splitter: Splitter,
    settings: AnnotationSettings,
    image_sets: tuple[str, ...] = ("Main",),
    needs_outlines: bool = False,
) -> AnnotatedExamples | None:
    """Return the root's annotated images with their splits, or None if it has no annotations."""
    files = AnnotationFiles(index, settings, needs_outlines)
    if not (parsed := parse_annotations(files)):
        return None
    format, images = formats_to_try(settings)[parsed.format], parsed.images
    unused = [key for key in FORMAT_SETTINGS if key not in format.settings]
    index.leftovers.note_unused_settings(settings, unused, format.title)
    images = _with_unannotated(index, images, format, settings.unannotated)
    if settings.stated_size:
        images = [image._replace(width=0, height=0) for image in images]
    images.sort(key=lambda image: image.path)
    layout = format.title + parsed.description
    examples, rows = splitter.split(_to_listing(index.root, layout, images, image_sets))
    unread.account_for_other_files(files, parsed.images)
    # Sorted by split, with a saved run's left-out examples last.
    ranks = [SPLITS.index(split) if split in SPLITS else len(SPLITS) for split in examples.splits]
    order = _without_repeats(examples, np.argsort(ranks, kind="stable"))
    images = [images[row] for row in rows[order].tolist()]
    shapes = _with_classes(images, parsed.shapes, parsed.classes, settings, index.root)
    _order_corners(images, shapes, settings)
    if shapes.boxes[:, IS_CROWD].any() and index.leftovers.is_left_out("iscrowd"):
        count = np.count_nonzero(shapes.boxes[:, IS_CROWD])
        index.leftovers.count("crowd flag(s)", BY_SETTING, index.root, int(count))
        shapes.boxes[:, IS_CROWD] = 0
    return AnnotatedExamples(examples.take(order), images, shapes, format)


def no_annotations_error(index: FileIndex, settings: AnnotationSettings) -> UserError:
    files = AnnotationFiles(index, settings)
    titles = some([format.title for format in formats_to_try(settings).values()])
    message = f"{index.root} has no boxes beside its images. It needs one of: {titles}."
    if settings.annotations:
        message = f"dataset.annotations has no file that can be read. It needs one of: {titles}."
    for error in filter(None, map(files.json_error, files.ending_in(".json"))):
        return error
    reasons = table.why_no_boxes(files), unread.describe_first(index.root, files.names)
    return UserError(" ".join(filter(None, [message, *reasons])))


def boxes_hint(index: FileIndex) -> str:
    """Return advice for a dataset that cannot use boxes, if the root holds any, or else ""."""
    with suppress(UserError, OSError), collecting():
        files = AnnotationFiles(index, AnnotationSettings())
        for format in FORMATS.values():
            if format.find_files(files):
                return f"{index.root} holds boxes, in {format.title}. Use dataset=image_boxes."
    return ""


def _with_unannotated(
    index: FileIndex, images: list[PackedImage], format: AnnotationFormat, setting: str | None
) -> list[PackedImage]:
    """Add the images that have no annotation, as empty ones or as left out.

    Tools write no file for an empty image, and also none for an image that nobody looked at.
    """
    beside = _find_unannotated(index, images, warns=not format.lists_empty_images)
    # An image whose annotation file the user left out is not empty.
    if hidden := set(map(stem_of, index.leftovers.hidden_files)):
        beside = [image for image in beside if stem_of(image.path) not in hidden]
        images = [image for image in images if image.where or stem_of(image.path) not in hidden]
    if setting == "empty" or (format.omits_empty_images and not setting):
        return images + beside
    names = [image.path for image in beside]
    if format.lists_empty_images:
        reason = f"as {format.title} does not list them (dataset.unannotated=empty takes them)"
        index.leftovers.count("image(s)", reason, some(names[:3]), len(names))
        if not setting:
            return list(images)
        names = [image.path for image in images if not (image.has_shapes or image.errors)]
    elif not setting:
        cause = f"{len(names):,} image(s) have no annotation, such as {some(names, 3)}."
        remedy = "Set dataset.unannotated=empty if they show no objects"
        if 4 * len(names) > len(images):
            message = f"{cause} {remedy}, or else skip."
            report(DataError(message, kind="unlabelled", where=index.root))
        elif names:
            warn(f"{cause} They are left out. {remedy}.", kind="unlabelled", where=index.root)
        # They are listed, because a run that learned them as empty still has them.
        return images + [image._replace(is_left_out=True) for image in beside]
    index.leftovers.count("image(s)", "by dataset.unannotated", some(names[:3]), len(names))
    skipped = set(names)
    return [image for image in images if image.where and image.path not in skipped]


def _find_unannotated(
    index: FileIndex, images: list[PackedImage], warns: bool
) -> list[PackedImage]:
    """Return the images without an annotation that lie in a folder with annotated ones."""
    paths = {image.path for image in images}
    if not (others := [name for name in index.images if name not in paths]):
        return []
    splits_in_folder = defaultdict(set)
    for image in images:
        splits_in_folder[image.path.rpartition("/")[0]].add(image.split)
    stems = {path.rpartition(".")[0] for path in paths}
    others = [name for name in others if name.rpartition(".")[0] not in stems]
    for folder, count in Counter(map(os.path.dirname, others)).items():
        if warns and folder not in splits_in_folder and split_in_path(folder):
            cause = f"not used: none of its {count:,} image(s) is annotated."
            warn(cause, kind="unlabelled", where=index.root / folder)
    unannotated = []
    for name in others:
        if splits := splits_in_folder.get(os.path.dirname(name)):
            # An image in a folder of one split belongs to that split.
            split, *other_splits = splits
            unannotated.append(PackedImage(name, split=None if other_splits else split))
    return unannotated


def _to_listing(
    root: Path, layout: str, images: list[PackedImage], image_sets: tuple[str, ...]
) -> Listing:
    examples = from_files(root, layout, [[image.path] for image in images])
    places = texts([image.where or str(root / image.path) for image in images])
    examples = replace(examples, places=(places, np.full(len(images), "")))
    if any(image.group for image in images):  # An empty image needs no group, and is its own.
        groups = [image.group or ("" if image.has_shapes else image.path) for image in images]
        examples = replace(examples, groups=texts(groups))
    folders = [image.path.rpartition("/")[0] for image in images]
    if not any(map(split_in_path, set(folders))):  # Perhaps only the label files are in splits.
        label_folders = [relative(image.where, root).rpartition("/")[0] for image in images]
        if any(map(split_in_path, set(label_folders))):
            folders = label_folders
    return Listing(
        examples,
        stated=texts([image.split for image in images]),
        folders=texts(folders),
        image_sets=image_sets,
        is_labelled=np.array([bool(image.where) for image in images], bool),
        is_left_out=np.array([image.is_left_out for image in images], bool),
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


def _with_classes(
    images: list[PackedImage],
    shapes: Shapes,
    stated: list[str],
    settings: AnnotationSettings,
    root: Path,
) -> Shapes:
    """Return the shapes numbered by the final classes: the stated ones, then any others in use."""
    indices = shapes.boxes[:, CLASS].astype(int)
    used = [shapes.labels[index] for index in np.unique(indices[rows_of(images, shapes)])]
    names = list(dict.fromkeys([*stated, *ordered_classes(used, None)]))
    spellings = one_spelling(names, settings.similar_classes, root)
    classes = [name for name in names if spellings.get(name, name) == name]
    positions = {name: position for position, name in enumerate(classes)}
    new_indices = [positions.get(spellings.get(label, label), -1) for label in shapes.labels]
    shapes.boxes[:, CLASS] = np.array(new_indices, int)[indices]
    return replace(shapes, labels=classes)


def _order_corners(images: list[PackedImage], shapes: Shapes, settings: AnnotationSettings) -> None:
    """Put each box's minimum first. A few were dragged backwards, but many are a wrong reading."""
    corners = shapes.boxes[:, CORNERS].reshape(-1, 2, 2)
    is_inverted = (corners[:, 1] - corners[:, 0]).min(axis=1) < 0
    if not is_inverted.any():
        return
    is_used = rows_of(images, shapes)
    count, total = int((is_inverted & is_used).sum()), int(is_used.sum())
    if count > max(1, MANY_INVERTED * total) and settings.box_format in (None, "xyxy"):
        where = next(image.where for image in images if is_inverted[image.start : image.stop].any())
        cause = (
            f"xmax is below xmin, or ymax below ymin, in {count:,} of {total:,} boxes. The numbers "
            "may be in another order than their names: correct those. Or set dataset.box_format: "
            "xywh or cxcywh if they hold a size, even a negative one, or polygon if they are two "
            "corners in any order."
        )
        report(DataError(cause, kind="bad annotation", where=where))
    shapes.boxes[:, CORNERS] = np.sort(corners, axis=1).reshape(-1, 4)
