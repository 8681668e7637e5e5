"""Reading a root's annotations, in whichever format it has, into a table of examples."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipelines.core.errors import DataError, UserError, collect_errors, report, warn
from pipelines.core.names import SPLITS, format_list
from pipelines.data.examples import (
    Examples,
    build_examples_from_files,
    to_object_array,
    to_relative_path,
)
from pipelines.data.formats import label_studio, table, unread
from pipelines.data.formats.base import AnnotationFormat
from pipelines.data.formats.files import AnnotationFiles, AnnotationSettings, OutlineUse
from pipelines.data.formats.packed import (
    CLASS,
    CORNERS,
    IS_CROWD,
    PackedImage,
    PackedShapes,
    mark_used_shapes,
)
from pipelines.data.formats.parsing import FORMATS, get_candidate_formats, parse_annotations
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import choose_spellings, sort_class_names
from pipelines.data.layouts.pairs import UnclearRolesError
from pipelines.data.leftovers import BY_LEAVE_OUT
from pipelines.data.lookup import get_stem
from pipelines.data.splits.folders import detect_path_split
from pipelines.data.splits.predefined import Listing, Splitter

# Each of these settings applies to only some formats.
FORMAT_SETTINGS = ("box_format", "stated_size", "label_column", "disagreements")
MAX_INVERTED_FRACTION = 0.25  # of all boxes
MAX_UNANNOTATED_RATIO = 0.25  # of unannotated images to annotated ones


class AnnotatedExamples(NamedTuple):
    """A table of examples, with the annotations of each and the format that they came from."""

    examples: Examples
    images: list[PackedImage]  # one for each example
    shapes: PackedShapes  # Its `labels` are the final class names, in order.
    format: AnnotationFormat


def read_annotations(
    index: FileIndex,
    splitter: Splitter,
    settings: AnnotationSettings,
    image_sets: tuple[str, ...] = ("Main",),
    outline_use: OutlineUse | None = None,
) -> AnnotatedExamples | None:
    """Return the root's annotated images with their splits, or None if it has no annotations.

    `image_sets` names the folders of Pascal VOC's ImageSets/ that may hold split lists.
    """
    files = AnnotationFiles(index, settings, outline_use, splitter.is_lenient)
    parsed = parse_annotations(files)
    if not parsed:
        return None

    annotation_format = get_candidate_formats(settings)[parsed.format_name]
    unused_settings = [key for key in FORMAT_SETTINGS if key not in annotation_format.settings]
    index.leftovers.note_unused_settings(settings, unused_settings, annotation_format.title)

    images = _apply_unannotated_setting(
        index, parsed.images, annotation_format, settings.unannotated
    )
    if settings.stated_size:
        images = [image._replace(width=0, height=0) for image in images]
    images.sort(key=lambda image: image.path)

    layout = annotation_format.title + parsed.description
    examples, rows = splitter.split(_to_listing(index.root, layout, images, image_sets))
    unread.check_unclaimed_files(files, parsed.images)

    # The examples are sorted by split, and those that a saved run left out come last.
    ranks = [SPLITS.index(split) if split in SPLITS else len(SPLITS) for split in examples.splits]
    order = drop_repeated_images(examples, np.argsort(ranks, kind="stable"))
    images = [images[row] for row in rows[order].tolist()]

    shapes = _assign_class_indices(images, parsed.shapes, parsed.classes, settings, index.root)
    _sort_box_corners(images, shapes, settings)
    crowd_count = int(np.count_nonzero(shapes.boxes[:, IS_CROWD]))
    if crowd_count and index.leftovers.is_left_out("iscrowd"):
        index.leftovers.count_left_out("crowd flag(s)", BY_LEAVE_OUT, index.root, crowd_count)
        shapes.boxes[:, IS_CROWD] = 0
    return AnnotatedExamples(examples.take(order), images, shapes, annotation_format)


def make_no_annotations_error(index: FileIndex, settings: AnnotationSettings) -> UserError:
    """Return the error for a root with no readable annotations, with the likely reasons."""
    files = AnnotationFiles(index, settings)
    formats = get_candidate_formats(settings)
    for name in files.filter_by_ending(".json"):
        if error := files.find_json_error(name):
            return error

    if settings.annotations:
        cause = "dataset.annotations has no file that can be read."
    else:
        cause = f"{index.root} has no boxes beside its images."
    titles = format_list([annotation_format.title for annotation_format in formats.values()])
    sentences = [
        f"{cause} It needs one of: {titles}.",
        table.explain_missing_box_columns(files),
        _explain_unread_files(files),
    ]
    return UserError(" ".join(sentence for sentence in sentences if sentence))


@contextmanager
def explain_missing_masks(index: FileIndex, settings: AnnotationSettings) -> Iterator[None]:
    """If the block finds no mask files, also name any annotation file that cannot be read."""
    try:
        yield
    except UnclearRolesError as error:
        files = AnnotationFiles(index, settings)
        is_readable = any(item.find_files(files) for item in FORMATS.values())
        if not is_readable and (cause := _explain_unread_files(files)):
            raise UserError(f"{cause} No mask files are found either: {error}") from None
        raise


def _explain_unread_files(files: AnnotationFiles) -> str:
    """Return why a file that seems to hold annotations is not read, or "" if there is none."""
    for name in files.filter_by_ending(".json"):
        if error := files.find_json_error(name):
            return str(error)
    advice = label_studio.explain_unconfirmed_predictions(files)
    if advice := advice or unread.describe_first_unread_file(files.root, files.names):
        return advice
    for name in files.filter_by_ending(".json", ".xml", ".csv"):
        if not files.read_head(name).strip():
            return f"{name} is empty. Export it again."
    return ""


def suggest_boxes_dataset(index: FileIndex) -> str:
    """Return advice to use dataset=image_boxes if the root holds boxes, or else ""."""
    with suppress(UserError, OSError), collect_errors():
        files = AnnotationFiles(index, AnnotationSettings())
        for annotation_format in FORMATS.values():
            names = annotation_format.find_files(files)
            if names and annotation_format.read_labels:  # It may have only classes or tags.
                images = annotation_format.read(files, names).images
                names = names if any(image.shapes for image in images) else []
            if names:
                title = annotation_format.title
                return f"{index.root} holds boxes, in {title}. Use dataset=image_boxes."
    return ""


def _apply_unannotated_setting(
    index: FileIndex,
    images: list[PackedImage],
    annotation_format: AnnotationFormat,
    setting: str | None,
) -> list[PackedImage]:
    """Return the images, with unannotated ones added or left out as dataset.unannotated says.

    A setting is needed because tools write no file for an image with no objects, and also none for
    an image that nobody looked at.
    """
    unannotated = _find_unannotated_images(
        index, images, warn_of_splits=not annotation_format.lists_empty_images
    )
    # An image whose annotation file the user left out must not be learned as empty.
    hidden_stems = {get_stem(path) for path in index.leftovers.hidden_files}
    if hidden_stems:
        unannotated = [image for image in unannotated if get_stem(image.path) not in hidden_stems]
        images = [
            image for image in images if image.where or get_stem(image.path) not in hidden_stems
        ]

    if setting == "empty" or (annotation_format.omits_empty_images and not setting):
        return images + unannotated

    paths = [image.path for image in unannotated]
    if annotation_format.lists_empty_images:
        reason = (
            f"because {annotation_format.title} does not list them "
            "(dataset.unannotated=empty includes them)"
        )
        index.leftovers.count_left_out("image(s)", reason, format_list(paths[:3]), len(paths))
        if not setting:
            return list(images)
        # In such a format, `skip` applies to the listed images that have no shapes.
        paths = [image.path for image in images if not (image.has_shapes or image.errors)]
    elif not setting:
        _report_unannotated_images(paths, len(images), index.root)
        # They stay listed, because a saved run that learned them as empty still has them.
        return images + [image._replace(is_left_out=True) for image in unannotated]

    index.leftovers.count_left_out(
        "image(s)", "by dataset.unannotated", format_list(paths[:3]), len(paths)
    )
    skipped_paths = set(paths)
    return [image for image in images if image.where and image.path not in skipped_paths]


def _report_unannotated_images(paths: list[str], annotated_count: int, root: Path) -> None:
    """Warn of a few images that have no annotation, or report an error if there are many."""
    cause = f"{len(paths):,} image(s) have no annotation, such as {format_list(paths, 3)}."
    remedy = "Set dataset.unannotated=empty if they show no objects"
    if len(paths) > MAX_UNANNOTATED_RATIO * annotated_count:
        message = f"{cause} {remedy}, or dataset.unannotated=skip to leave them out."
        report(DataError(message, kind="unlabelled", where=root))
    elif paths:
        warn(f"{cause} They are left out. {remedy}.", kind="unlabelled", where=root)


def _find_unannotated_images(
    index: FileIndex, images: list[PackedImage], warn_of_splits: bool
) -> list[PackedImage]:
    """Return the images that have no annotation, and share a folder with annotated ones.

    With `warn_of_splits`, a split's folder in which no image is annotated gets a warning.
    """
    annotated_paths = {image.path for image in images}
    other_paths = [path for path in index.images if path not in annotated_paths]
    if not other_paths:
        return []

    splits_by_folder = defaultdict(set)
    for image in images:
        splits_by_folder[image.path.rpartition("/")[0]].add(image.split)
    annotated_stems = {path.rpartition(".")[0] for path in annotated_paths}
    other_paths = [path for path in other_paths if path.rpartition(".")[0] not in annotated_stems]

    if warn_of_splits:
        for folder, count in Counter(map(os.path.dirname, other_paths)).items():
            if folder not in splits_by_folder and detect_path_split(folder):
                cause = f"not used: none of its {count:,} image(s) is annotated."
                warn(cause, kind="unlabelled", where=index.root / folder)

    unannotated = []
    for path in other_paths:
        if splits := splits_by_folder.get(os.path.dirname(path)):
            # If the folder's annotated images are all in one split, this image is in it too.
            split = next(iter(splits)) if len(splits) == 1 else None
            unannotated.append(PackedImage(path, split=split))
    return unannotated


def _to_listing(
    root: Path, layout: str, images: list[PackedImage], image_sets: tuple[str, ...]
) -> Listing:
    """Convert annotated images to the splitter's input, with one row for each image."""
    examples = build_examples_from_files(root, layout, [[image.path] for image in images])
    locations = to_object_array([image.where or str(root / image.path) for image in images])
    examples = replace(examples, locations=(locations, np.full(len(images), "")))
    if any(image.group for image in images):
        examples = replace(
            examples, groups=to_object_array([_choose_group(image) for image in images])
        )

    folders = [image.path.rpartition("/")[0] for image in images]
    if not _has_split_folder(folders):  # Perhaps only the label files are in split folders.
        label_folders = [to_relative_path(image.where, root).rpartition("/")[0] for image in images]
        if _has_split_folder(label_folders):
            folders = label_folders

    return Listing(
        examples,
        annotated_splits=to_object_array([image.split for image in images]),
        folders=to_object_array(folders),
        image_sets=image_sets,
        is_labelled=np.array([bool(image.where) for image in images], bool),
        is_left_out=np.array([image.is_left_out for image in images], bool),
        errors={row: image.errors for row, image in enumerate(images) if image.errors},
    )


def _choose_group(image: PackedImage) -> str:
    """Return an image's group. One with no shapes needs no stated group, and forms its own."""
    if image.group or image.has_shapes:
        return image.group
    return image.path


def _has_split_folder(folders: list[str]) -> bool:
    """Return whether any of these folder paths names a split, such as train."""
    return any(detect_path_split(folder) for folder in set(folders))


def drop_repeated_images(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """Return the first of these rows for each image in each split, and report any further ones."""
    first_rows: dict[tuple[str, str], int] = {}
    for row in rows.tolist():
        first_row = first_rows.setdefault((examples.splits[row], examples.names[row]), row)
        if first_row != row:
            first_location = examples.get_location(first_row)
            cause = f"{first_location} annotates {examples.names[row]} too. Remove one."
            report(examples.make_error(row, cause, "unmatched file"))
    return np.array(list(first_rows.values()), int)


def _assign_class_indices(
    images: list[PackedImage],
    shapes: PackedShapes,
    declared_classes: list[str],
    settings: AnnotationSettings,
    root: Path,
) -> PackedShapes:
    """Return the shapes with their final classes: the declared ones, then any others in use.

    The CLASS column of `shapes.boxes` is changed in place. A class that is dropped becomes -1.
    """
    old_indices = shapes.boxes[:, CLASS].astype(int)
    used_indices = np.unique(old_indices[mark_used_shapes(images, shapes)])
    used_labels = [shapes.labels[index] for index in used_indices]
    names = list(dict.fromkeys([*declared_classes, *sort_class_names(used_labels, None)]))

    spellings = choose_spellings(names, settings.similar_classes, root)
    classes = [name for name in names if spellings.get(name, name) == name]

    class_indices = {name: index for index, name in enumerate(classes)}
    new_indices = [class_indices.get(spellings.get(label, label), -1) for label in shapes.labels]
    shapes.boxes[:, CLASS] = np.array(new_indices, int)[old_indices]
    return replace(shapes, labels=classes)


def _sort_box_corners(
    images: list[PackedImage], shapes: PackedShapes, settings: AnnotationSettings
) -> None:
    """Put each box's minimum x and y first, in place, and report an error if many are inverted.

    A few inverted boxes were only dragged backwards, but many mean that the columns are misread.
    """
    corners = shapes.boxes[:, CORNERS].reshape(-1, 2, 2)  # [boxes, two corners, x and y]
    is_inverted = (corners[:, 1] - corners[:, 0]).min(axis=1) < 0
    if not is_inverted.any():
        return

    is_used = mark_used_shapes(images, shapes)
    inverted_count = int((is_inverted & is_used).sum())
    box_count = int(is_used.sum())
    are_many_inverted = inverted_count > max(1, MAX_INVERTED_FRACTION * box_count)
    if are_many_inverted and settings.box_format in (None, "xyxy"):
        where = next(image.where for image in images if is_inverted[image.start : image.stop].any())
        cause = (
            f"xmax is below xmin, or ymax below ymin, in {inverted_count:,} of {box_count:,} "
            "boxes. If the numbers are in a different order than their names, correct the names. "
            "Otherwise set dataset.box_format: xywh or cxcywh if the numbers include a size, even "
            "a negative one, or polygon if they are two corners in any order."
        )
        report(DataError(cause, kind="bad annotation", where=where))
    shapes.boxes[:, CORNERS] = np.sort(corners, axis=1).reshape(-1, 4)
