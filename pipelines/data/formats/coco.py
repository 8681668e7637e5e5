"""The reader of COCO's JSON: a file for each split, with images, categories and annotations."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from pipelines.core import UserError, report, warn
from pipelines.core.names import disambiguate_names, format_list
from pipelines.data.formats.base import (
    MIN_POLYGON_VALUES,
    PARSING_ERRORS,
    AnnotatedImage,
    AnnotationFormat,
    ReadResult,
    Shape,
    compute_bounding_box,
    compute_corners,
    is_flag_set,
    is_nonzero,
    make_annotation_error,
    parse_numbers,
    report_parsing_errors,
    to_box,
    to_data_error,
)
from pipelines.data.formats.files import AnnotationFiles, has_list, parse_value
from pipelines.data.lookup import get_stem
from pipelines.data.splits.folders import detect_file_split
from pipelines.io import outlines
from pipelines.io.folders import SUBFOLDER_BY_COLUMN

# The official COCO download has these files beside its instances, for the same images.
OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff)(?![a-z])")
ROTATION_KEYS = ("angle", "rotation", "theta")
DETECTRON2_XYXY = 0  # the `bbox_mode` of a box that is given as two corners
CocoId = int | float | str | None


class CocoAnnotation(msgspec.Struct, gc=False):
    """One entry of a COCO file's `annotations`.

    Polygons make up most of a file, so they stay unparsed until they are needed.
    """

    image_id: CocoId = None
    category_id: CocoId = None
    bbox: Any = None
    bbox_mode: Any = None  # Detectron2 adds this key.
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw()
    iscrowd: Any = 0
    ignore: Any = 0
    attributes: Any = None
    angle: Any = 0
    rotation: Any = 0
    theta: Any = 0


def find_files(files: AnnotationFiles) -> list[str]:
    """Return the paths of the COCO files, and report broken JSON files that may be COCO files.

    If there is an instances file, the files of COCO's other tasks are claimed and left out.
    """

    def is_coco_file(name: str) -> bool:
        """Return whether a JSON file has lists of images, annotations and categories."""
        document = files.read_json_object(name)
        return all(has_list(document, key) for key in ("images", "annotations", "categories"))

    names = files.filter_by_ending(".json")
    if any(is_coco_file(name) for name in names if get_stem(name).startswith("instances")):
        other_task_files = [name for name in names if OTHER_TASKS.match(get_stem(name))]
        for name in other_task_files:
            names.remove(name)
            files.index.claim([name])
            files.leftovers.count_left_out(
                "file(s)", "because they are for COCO's other tasks", name
            )

    for name in names:
        error = files.find_json_error(name)
        # A broken file with the same stem as an image affects only that image.
        if error and not files.images.has_matching_stem(name):
            report(error)
    return [name for name in names if is_coco_file(name)]


def read(files: AnnotationFiles, names: list[str]) -> ReadResult:
    """Read COCO files into annotated images. The files' classes are joined by name, train first."""
    annotations_by_file, labels_by_file = read_annotations_and_labels(files, names)
    classes = dict.fromkeys(
        label for labels in labels_by_file.values() for label in labels.values()
    )
    images = _read_all_images(files, annotations_by_file, labels_by_file)
    return ReadResult(images, list(classes), f" in {format_list(names)}")


def read_annotations_and_labels(
    files: AnnotationFiles, names: list[str]
) -> tuple[dict[str, list[CocoAnnotation]], dict[str, dict[str, str]]]:
    """Return each file's annotations, and each file's class names by their category ids."""
    annotations_by_file: dict[str, list[CocoAnnotation]] = {}
    categories_by_file: dict[str, dict[str, str]] = {}
    used_categories: set[tuple[str, str]] = set()  # the id and name of each that has an annotation
    for name in sorted(names, key=lambda name: detect_file_split(name) != "train"):
        with report_parsing_errors(files.root / name):
            document = files.read_json_object(name)
            categories = _read_categories(parse_value(document, "categories"))
            annotations = msgspec.json.decode(document["annotations"], type=list[CocoAnnotation])
            categories_by_file[name] = categories
            annotations_by_file[name] = annotations

            used_in_file = _find_used_categories(categories, annotations)
            used_categories.update(used_in_file.items())
            for category_id, label in used_in_file.items():
                if not label:
                    raise make_annotation_error(f"the category {category_id} has no name.")

    labels_by_file = {
        name: _choose_labels(categories_by_file[name], used_categories)
        for name in annotations_by_file
    }
    return annotations_by_file, labels_by_file


def locate_image(path: object, image_id: CocoId) -> str:
    """Return the location of an image in a COCO file, for messages."""
    return f"{path}, image {normalize_id(image_id)}"


@lru_cache(maxsize=1024, typed=True)  # A category's id is repeated in each of its annotations.
def normalize_id(value: CocoId) -> str:
    """Return an id as text, so that 7, 7.0 and "7" are the same id."""
    return str(value).removesuffix(".0")


def _read_categories(categories: list[dict[str, Any]]) -> dict[str, str]:
    """Return each category's name by its id. Raise a `DataError` if two share an id."""
    ids = [normalize_id(category["id"]) for category in categories]
    for category_id, count in Counter(ids).items():
        if count > 1:
            raise make_annotation_error(f"two categories have the id {category_id}.")

    names = [category["name"] for category in categories]
    labels = ["" if name is None else str(name).strip() for name in names]
    return dict(zip(ids, labels, strict=True))


def _find_used_categories(
    categories: dict[str, str], annotations: list[CocoAnnotation]
) -> dict[str, str]:
    """Return the names, by id, of the categories that these annotations refer to."""
    raw_ids = {annotation.category_id for annotation in annotations}
    used_ids = {normalize_id(raw_id) for raw_id in raw_ids}
    return {key: name for key, name in categories.items() if key in used_ids}


def _choose_labels(
    categories: dict[str, str], used_categories: set[tuple[str, str]]
) -> dict[str, str]:
    """Return a distinct class name, by id, for each of a file's categories that any file uses.

    Roboflow adds an unused category, which often has the same name as a real one.
    """
    names = {key: name for key, name in categories.items() if (key, name) in used_categories}
    return dict(zip(names, disambiguate_names(list(names.values())), strict=True))


def _read_all_images(
    files: AnnotationFiles,
    annotations_by_file: dict[str, list[CocoAnnotation]],
    labels_by_file: dict[str, dict[str, str]],
) -> Iterator[AnnotatedImage]:
    """Yield the images of all files. Raise a `UserError` if two files of a split share an image.

    Each file is removed from `annotations_by_file` when it is read, to free its memory.
    """
    file_by_image: dict[tuple[str | None, str], str] = {}
    for name, labels in labels_by_file.items():
        with report_parsing_errors(files.root / name):
            for image in _read_images(files, name, annotations_by_file.pop(name), labels):
                first_file = file_by_image.setdefault((image.split, image.path), name)
                if first_file != name:
                    raise UserError(
                        f"{first_file} and {name} in {files.root} both have {image.path}. "
                        "Choose with dataset.annotations=[FILE,...]."
                    )
                yield image


def _read_images(
    files: AnnotationFiles, name: str, annotations: list[CocoAnnotation], labels: dict[str, str]
) -> Iterator[AnnotatedImage]:
    """Yield one file's images one by one, so that their polygons are never all in memory.

    `labels` has the class name for each category id. Annotations of unlisted images are reported.
    """
    path = str(files.root / name)
    split = detect_file_split(name)
    is_unlabelled_test = split == "test" and not annotations
    if is_unlabelled_test:
        cause = "test is not used: it has no labels. You can run `predict` on its images."
        warn(cause, kind="unlabelled", where=path)

    positions_by_image = _group_by_image(annotations)
    keypoint_sets = sum(len(annotation.keypoints) > len("null") for annotation in annotations)
    files.leftovers.count_left_out(
        "set(s) of key points", "because they are not regions", name, keypoint_sets
    )

    seen_ids = set()
    for entry in parse_value(files.read_json_object(name), "images"):
        image_id = normalize_id(entry["id"])
        if image_id in seen_ids:
            raise make_annotation_error(f"two images have the id {image_id}.")
        seen_ids.add(image_id)

        image = _find_image(files, entry, name, locate_image(path, image_id))
        image.split = split
        image.is_left_out = is_unlabelled_test
        for position in sorted(positions_by_image.pop(image_id, ())):
            try:
                image.shapes.append(_read_shape(files, annotations[position], labels, path))
            except PARSING_ERRORS as error:
                image.errors.append(to_data_error(error, f"{path}, annotation {position + 1}"))
        if not (is_unlabelled_test and image.errors):
            yield image

    for image_id, positions in positions_by_image.items():
        cause = f"its image_id is {image_id}, which the file does not list."
        where = f"{path}, annotation {positions[0] + 1}"
        files.leftovers.report_bad_example(where, make_annotation_error(cause).with_location(where))


def _group_by_image(annotations: list[CocoAnnotation]) -> dict[str, list[int]]:
    """Return the positions of each image's annotations, by the image's normalized id."""
    # Grouping by the raw id first means that each id is normalized only once.
    positions_by_raw_id = defaultdict(list)
    for position, annotation in enumerate(annotations):
        positions_by_raw_id[annotation.image_id].append(position)

    positions_by_image: dict[str, list[int]] = defaultdict(list)
    for raw_id, positions in positions_by_raw_id.items():
        positions_by_image[normalize_id(raw_id)] += positions
    return positions_by_image


def _find_image(
    files: AnnotationFiles, entry: dict[str, Any], annotation_file: str, where: str
) -> AnnotatedImage:
    """Return the image that an entry of `images` names, with its stated size and no shapes yet.

    If the root has no such image, the entry's absolute `path` is used, which `predict` also writes.
    """
    # The last lookup raises the KeyError for an entry that has neither key.
    name = str(entry.get("file_name") or entry.get("coco_url") or entry["file_name"])
    image = files.find_image(name, annotation_file, where)

    path = entry.get("path")
    if isinstance(path, str) and os.path.isabs(path):
        # The pictures that `predict` writes have their inputs' stems, and must not stand for them.
        is_output = image.path.partition("/")[0] in SUBFOLDER_BY_COLUMN.values()
        if is_output or (image.errors and os.path.isfile(path)):
            image = AnnotatedImage(path, where)

    try:
        width, height = parse_numbers([entry.get("width") or 0, entry.get("height") or 0])
        image.size = width, height
    except PARSING_ERRORS as error:
        image.errors.append(to_data_error(error, where))
    return image


def _read_shape(
    files: AnnotationFiles, annotation: CocoAnnotation, labels: dict[str, str], path: str
) -> Shape:
    """Convert one annotation to a `Shape`. With no `bbox`, the box comes from the segmentation."""
    label = labels.get(normalize_id(annotation.category_id))
    if label is None:
        raise make_annotation_error(
            f"its category_id is {annotation.category_id}, which the file does not list."
        )

    outline = None
    if files.needs_outlines or not annotation.bbox:
        outline = _read_outline(annotation)
        if isinstance(outline, list) and any(len(polygon) % 2 for polygon in outline):
            raise make_annotation_error("its polygon's numbers are not pairs of x and y.")

    if annotation.bbox or not outline:
        box_format = files.settings.box_format
        if not box_format:
            box_format = "xyxy" if annotation.bbox_mode == DETECTRON2_XYXY else "xywh"
        box = to_box(annotation.bbox, box_format)
    elif isinstance(outline, dict):
        box = outlines.compute_rle_box(outline)
    else:
        box = compute_bounding_box([value for polygon in outline for value in polygon])

    attributes = annotation.attributes if isinstance(annotation.attributes, dict) else {}
    if attributes.get("rotation"):
        [degrees] = parse_numbers([attributes["rotation"]])
        box = compute_bounding_box(compute_corners(box, degrees))
    if attributes or annotation.angle or annotation.rotation or annotation.theta:
        _reject_unknown_rotation(files, annotation, attributes, path)

    # Most flags are 0, and testing for that first saves a call for each annotation.
    is_crowd = bool(annotation.iscrowd) and is_flag_set(annotation.iscrowd)
    is_ignored = bool(annotation.ignore) and is_flag_set(annotation.ignore)
    # CVAT, which gives every shape `occluded`, sets iscrowd on whatever was painted with a brush.
    if is_crowd and "occluded" in attributes:
        is_brush_mask = isinstance(_read_outline(annotation), dict)
        is_crowd = not is_brush_mask
    return Shape(label, box, is_crowd or is_ignored, outline)


def _reject_unknown_rotation(
    files: AnnotationFiles, annotation: CocoAnnotation, attributes: dict[str, Any], path: str
) -> None:
    """Report an error if a box has a nonzero angle whose convention is unknown."""
    for key in ROTATION_KEYS:
        angle = getattr(annotation, key)
        # The attribute `rotation` is CVAT's, whose convention is known.
        if not angle and key != "rotation":
            angle = attributes.get(key)
        if is_nonzero(angle):
            cause = f"its boxes have the key `{key}`, whose unit and pivot differ between tools."
            remedy = "Write each rotated box as a polygon in `segmentation`, with no `bbox`."
            files.leftovers.reject_unread(key, cause, path, remedy)


def _read_outline(annotation: CocoAnnotation) -> Any:
    """Return an annotation's segmentation: a list of polygons, a dict of run lengths, or None."""
    segmentation = json.loads(bytes(annotation.segmentation))
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return segmentation
    if not isinstance(segmentation, list):
        raise make_annotation_error("its segmentation is neither polygons nor run lengths.")

    raw_polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [
        points for points in map(parse_numbers, raw_polygons) if len(points) >= MIN_POLYGON_VALUES
    ]
    return polygons or None


FORMAT = AnnotationFormat(
    title="COCO's JSON",
    find_files=find_files,
    read=read,
    settings=("box_format", "stated_size"),
    lists_empty_images=True,
    has_true_sizes=True,
)
