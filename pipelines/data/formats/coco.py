"""COCO's JSON: a file for each split, with its images, categories and annotations."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from pipelines.core import UserError, report, warn
from pipelines.core.names import numbered_apart, some
from pipelines.data.formats.base import (
    MALFORMED,
    AnnotatedImage,
    AnnotationFormat,
    Reading,
    Shape,
    around,
    as_data_error,
    bad,
    corners,
    faults_at,
    is_nonzero,
    is_set,
    numbers,
    to_box,
)
from pipelines.data.formats.files import AnnotationFiles, has_list, parse_value
from pipelines.data.lookup import stem_of
from pipelines.data.splits.folders import split_of_file
from pipelines.io import outlines

# COCO's own folder has these beside its instances, for the same images.
OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff)(?![a-z])")
ROTATION_KEYS = ("angle", "rotation", "theta")
Id = int | float | str | None


class Annotation(msgspec.Struct, gc=False):
    """The polygons are most of a file, so they stay unparsed until they are needed."""

    image_id: Id = None
    category_id: Id = None
    bbox: Any = None
    bbox_mode: Any = None  # Detectron2's, in which 0 is two corners
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw()
    iscrowd: Any = 0
    ignore: Any = 0
    attributes: Any = None
    angle: Any = 0
    rotation: Any = 0
    theta: Any = 0


def find_files(files: AnnotationFiles) -> list[str]:
    def is_coco(name: str) -> bool:
        document = files.json_object(name)
        return all(has_list(document, key) for key in ("images", "annotations", "categories"))

    names = files.ending_in(".json")
    if any(is_coco(name) for name in names if stem_of(name).startswith("instances")):
        for name in [name for name in names if OTHER_TASKS.match(stem_of(name))]:
            names.remove(name)
            files.index.claim([name])
            files.leftovers.count("file(s)", "as they are for COCO's other tasks", name)
    for name in names:
        # A broken file that is named as an image is belongs to that image alone.
        if (error := files.json_error(name)) and not files.images.has_stem_of(name):
            report(error)
    return list(filter(is_coco, names))


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    annotations: dict[str, list[Annotation]] = {}
    categories: dict[str, dict[str, str]] = {}
    used: set[tuple[str, str]] = set()  # the id and name of each category that has an annotation
    for name in sorted(names, key=lambda name: split_of_file(name) != "train"):
        with faults_at(files.root / name):
            document = files.json_object(name)
            categories[name] = _read_categories(parse_value(document, "categories"))
            annotations[name] = msgspec.json.decode(document["annotations"], type=list[Annotation])
            ids = set(map(_id, {annotation.category_id for annotation in annotations[name]}))
            used |= {pair for pair in categories[name].items() if pair[0] in ids}
            if unnamed := [
                key for key, label in categories[name].items() if key in ids and not label
            ]:
                raise bad(f"the category {unnamed[0]} has no name.")
    labels = {name: _used_labels(categories[name], used) for name in annotations}

    def read_all() -> Iterator[AnnotatedImage]:
        owners: dict[tuple[str | None, str], str] = {}
        for name in labels:
            with faults_at(files.root / name):
                for image in _read_images(files, name, annotations.pop(name), labels[name]):
                    if (other := owners.setdefault((image.split, image.path), name)) != name:
                        both = f"{other} and {name} in {files.root} both have {image.path}."
                        raise UserError(f"{both} Choose with dataset.annotations=[FILE,...].")
                    yield image

    classes = dict.fromkeys(label for by_id in labels.values() for label in by_id.values())
    return Reading(read_all(), list(classes), f" in {some(names)}")


@lru_cache(maxsize=1024, typed=True)  # A category's id comes with each of its annotations.
def _id(value: Id) -> str:
    return str(value).removesuffix(".0")


def _read_categories(categories: list[dict[str, Any]]) -> dict[str, str]:
    """Return each category's name by its id."""
    ids = [_id(category["id"]) for category in categories]
    if repeated := [key for key, count in Counter(ids).items() if count > 1]:
        raise bad(f"two categories have the id {repeated[0]}.")
    names = ("" if category["name"] is None else str(category["name"]) for category in categories)
    return dict(zip(ids, map(str.strip, names), strict=True))


def _used_labels(categories: dict[str, str], used: set[tuple[str, str]]) -> dict[str, str]:
    """Keep the categories that any file uses. Roboflow adds one, often named like a real one."""
    named = dict(pair for pair in categories.items() if pair in used)
    return dict(zip(named, numbered_apart(list(named.values())), strict=True))


def _read_images(
    files: AnnotationFiles, name: str, annotations: list[Annotation], labels: dict[str, str]
) -> Iterator[AnnotatedImage]:
    """Yield one file's images one by one, so that their polygons are never all in memory."""
    path, split = str(files.root / name), split_of_file(name)
    is_unlabelled = split == "test" and not annotations
    if is_unlabelled:
        warn(
            "test is not used: it has no labels. `predict` takes it.", kind="unlabelled", where=path
        )
    by_written_id, positions_by_image = defaultdict(list), defaultdict[str, list[int]](list)
    for position, annotation in enumerate(annotations):
        by_written_id[annotation.image_id].append(position)
    for written_id, positions in by_written_id.items():  # 7, 7.0 and "7" are one image.
        positions_by_image[_id(written_id)] += positions
    with_key_points = sum(len(annotation.keypoints) > len("null") for annotation in annotations)
    files.leftovers.count("set(s) of key points", "as they are no regions", name, with_key_points)
    seen = set()
    for entry in parse_value(files.json_object(name), "images"):
        if (key := _id(entry["id"])) in seen:
            raise bad(f"two images have the id {key}.")
        seen.add(key)
        image = _find_image(files, entry, name, f"{path}, image {key}")
        image.split, image.is_left_out = split, is_unlabelled
        for position in sorted(positions_by_image.pop(key, ())):
            try:
                image.shapes.append(_read_shape(files, annotations[position], labels, path))
            except MALFORMED as error:
                image.errors.append(as_data_error(error, f"{path}, annotation {position + 1}"))
        if not (is_unlabelled and image.errors):
            yield image
    for key, (position, *_) in positions_by_image.items():
        orphan = bad(f"its image_id is {key}, which the file does not list.")
        where = f"{path}, annotation {position + 1}"
        files.leftovers.report_bad_example(where, orphan.at(where))


def _find_image(
    files: AnnotationFiles, entry: dict[str, Any], near: str, where: str
) -> AnnotatedImage:
    """`path`, which `predict` writes too, serves where the root has no such file."""
    name = str(entry.get("file_name") or entry.get("coco_url") or entry["file_name"])
    image, path = files.annotated_image(name, near, where), entry.get("path")
    is_elsewhere = image.errors or image.path.startswith("overlays/")
    if is_elsewhere and isinstance(path, str) and os.path.isabs(path) and os.path.isfile(path):
        image = AnnotatedImage(path, where)
    try:
        width, height = numbers([entry.get("width") or 0, entry.get("height") or 0])
        image.size = width, height
    except MALFORMED as error:
        image.errors.append(as_data_error(error, where))
    return image


def _read_shape(
    files: AnnotationFiles, annotation: Annotation, labels: dict[str, str], path: str
) -> Shape:
    if (label := labels.get(_id(annotation.category_id))) is None:
        raise bad(f"its category_id is {annotation.category_id}, which the file does not list.")
    outline = _read_outline(annotation) if files.needs_outlines or not annotation.bbox else None
    if isinstance(outline, list) and any(len(polygon) % 2 for polygon in outline):
        raise bad("its polygon's numbers are not pairs of x and y.")
    if annotation.bbox or not outline:
        box = to_box(
            annotation.bbox,
            files.settings.box_format or ("xyxy" if annotation.bbox_mode == 0 else "xywh"),
        )
    elif isinstance(outline, dict):
        box = outlines.box_of(outline)
    else:
        box = around([value for polygon in outline for value in polygon])
    attributes = annotation.attributes if isinstance(annotation.attributes, dict) else {}
    if attributes.get("rotation"):
        box = around(corners(box, *numbers([attributes["rotation"]])))
    if attributes or annotation.angle or annotation.rotation or annotation.theta:
        _refuse_angles(files, annotation, attributes, path)
    is_crowd = bool(annotation.iscrowd) and is_set(annotation.iscrowd)
    # CVAT, which gives every shape `occluded`, sets iscrowd on whatever was painted with a brush.
    if is_crowd and "occluded" in attributes:
        is_crowd = not isinstance(_read_outline(annotation), dict)
    return Shape(
        label, box, is_crowd or (bool(annotation.ignore) and is_set(annotation.ignore)), outline
    )


def _refuse_angles(
    files: AnnotationFiles, annotation: Annotation, attributes: dict[str, Any], path: str
) -> None:
    for key in ROTATION_KEYS:
        # The attribute `rotation` is CVAT's, whose meaning is known.
        if is_nonzero(getattr(annotation, key) or (key != "rotation" and attributes.get(key))):
            cause = f"its boxes have the key `{key}`, whose unit and pivot differ between tools."
            remedy = "Write each rotated box as a polygon in `segmentation`, with no `bbox`."
            files.leftovers.refuse(key, cause, path, remedy)


def _read_outline(annotation: Annotation) -> Any:
    """Return polygons, run lengths or None."""
    outline = json.loads(bytes(annotation.segmentation)) or None
    if isinstance(outline, list):
        polygons = outline if isinstance(outline[0], list) else [outline]
        return [polygon for polygon in map(numbers, polygons) if len(polygon) >= 6] or None
    if outline and not isinstance(outline, dict):
        raise bad("its segmentation is neither polygons nor run lengths.")
    return outline


FORMAT = AnnotationFormat(
    title="COCO's JSON",
    find_files=find_files,
    read=read,
    settings=("box_format", "stated_size"),
    lists_empty_images=True,
    has_true_sizes=True,
)
