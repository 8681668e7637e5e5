"""COCO's JSON: a file for each split, with its images, categories and annotations."""

import os
from collections import Counter
from contextlib import suppress
from typing import Any

from pipelines.core import DataError, UserError, warn
from pipelines.core.names import numbered_apart, some
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    Reading,
    Shape,
    around,
    bad,
    corners,
    faults_at,
    is_set,
    numbers,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.lookup import stem_of
from pipelines.data.splits.folders import split_of_file
from pipelines.io import outlines


def find_files(files: AnnotationFiles) -> list[str]:
    """COCO's own folder also has captions and key points of the same images."""
    lists = ("images", "annotations", "categories")
    found = [
        name
        for name, document in files.documents.items()
        if all(isinstance(document.get(key), list) for key in lists)
    ]
    has_instances = any(stem_of(name).startswith("instances") for name in found)
    twins = ("captions", "person_keypoints", "panoptic", "stuff") if has_instances else ()
    return [name for name in found if not stem_of(name).startswith(twins)]


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    found: list[AnnotatedImage] = []
    classes: dict[str, None] = {}
    owners: dict[tuple[str | None, str], str] = {}
    used = set()
    for name in names:
        with faults_at(files.root / name):
            used |= _used(files.documents[name])
    for name in sorted(names, key=lambda each: split_of_file(each) != "train"):
        document, split = files.documents[name], split_of_file(name)
        if split == "test" and not document["annotations"]:
            cause = "test is not used: it has no labels. `predict` takes it."
            warn(cause, kind="unlabelled", where=files.root / name)
            continue
        with faults_at(files.root / name):
            labels, images = _labels(document, used), _images(files, name, split)
            classes |= dict.fromkeys(labels.values())
            for number, each in enumerate(document["annotations"], 1):
                with faults_at(f"{files.root / name}, annotation {number}"):
                    image = _known(images, each, "image_id")
                    shape = _shape(each, _known(labels, each, "category_id"))
                    (image.shapes if image else []).append(shape)
            for own in filter(None, images.values()):
                if (other := owners.setdefault((split, own.path), name)) != name:
                    both = f"{other} and {name} in {files.root} both have {own.path}."
                    raise UserError(f"{both} Choose with dataset.annotations=[FILE,...].")
                found.append(own)
    return Reading(found, list(classes), f" in {some(names)}")


def _id(value: object) -> str:
    return str(value).removesuffix(".0")


def _known(among: dict[str, Any], annotation: dict[str, Any], key: str) -> Any:
    if _id(annotation[key]) not in among:
        raise bad(f"its {key} is {annotation[key]}, which the file does not list.")
    return among[_id(annotation[key])]


def _categories(document: dict[str, Any]) -> dict[str, str]:
    ids = [_id(each["id"]) for each in document["categories"]]
    if twice := [key for key, count in Counter(ids).items() if count > 1]:
        raise bad(f"two categories have the id {twice[0]}.")
    return {k: str(v["name"]).strip() for k, v in zip(ids, document["categories"], strict=True)}


def _used(document: dict[str, Any]) -> set[tuple[str, str]]:
    ids = {_id(each.get("category_id")) for each in document["annotations"]}
    return {pair for pair in _categories(document).items() if pair[0] in ids}


def _labels(document: dict[str, Any], used: set[tuple[str, str]]) -> dict[str, str]:
    """Of those that any file uses. Roboflow adds another, often named like a real one."""
    named = dict(pair for pair in _categories(document).items() if pair in used)
    return dict(zip(named, numbered_apart(list(named.values())), strict=True))


def _images(
    files: AnnotationFiles, name: str, split: str | None
) -> dict[str, AnnotatedImage | None]:
    """None for one that was reported."""
    images: dict[str, AnnotatedImage | None] = {}
    for each in files.documents[name]["images"]:
        if (key := _id(each["id"])) in images:
            raise bad(f"two images have the id {key}.")
        images[key] = None
        with faults_at(where := f"{files.root / name}, image {key}"):
            width, height = numbers([each.get("width") or 0, each.get("height") or 0])
            image = _file(files, each, name)
            images[key] = AnnotatedImage(image, where, split=split, size=(width, height))
    return images


def _file(files: AnnotationFiles, image: dict[str, Any], near: str) -> str:
    """`path`, which `predict` writes too, serves where the root has no such file."""
    named, path = (
        str(image.get("file_name") or image.get("coco_url") or image["file_name"]),
        str(image.get("path")),
    )
    if os.path.isabs(path) and os.path.isfile(path):
        with suppress(DataError):
            if not (found := files.images.find(named, near)).startswith("overlays/"):
                return found
        return path
    return files.images.find(named, near)


def _shape(annotation: dict[str, Any], label: str) -> Shape:
    outline = annotation.get("segmentation") or None
    if isinstance(outline, list):
        parts = outline if isinstance(outline[0], list) else [outline]
        outline = [own for own in map(numbers, parts) if own[5:]] or None
    if annotation.get("bbox") or not outline:
        x, y, width, height = numbers(annotation["bbox"], 4)
        box = around([x, y, x + width, y + height])
    elif isinstance(outline, dict):
        box = outlines.box_of(outline)
    else:
        box = around([value for part in outline for value in part])
    attributes = annotation.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation"):
        box = around(corners(box, *numbers([attributes["rotation"]])))
    is_crowd = any(is_set(annotation.get(key)) for key in ("iscrowd", "ignore"))
    return Shape(label, box, is_crowd, outline)


FORMAT = AnnotationFormat(
    title="COCO's JSON",
    find_files=find_files,
    read=read,
    lists_empty_images=True,
    has_true_sizes=True,
)
