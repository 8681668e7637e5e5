"""YOLO's text files: one for each image, with a line for each object. data.yaml names classes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from pipelines.core import DataError, report, warn
from pipelines.core.errors import collecting
from pipelines.core.names import SPLITS, numbered_apart, some, split_in
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    Reading,
    Shape,
    around,
    bad,
    faults_at,
    numbers,
)
from pipelines.data.formats.files import AnnotationFiles, nearest
from pipelines.data.lookup import stem_of
from pipelines.data.splits.folders import UNUSED, split_in_path
from pipelines.data.splits.lists import SplitLists
from pipelines.io.text import read_lines

LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,]+[-+.,\deE]+){4,}\s*$", re.M)
NAME_FILES = ("classes.txt", "_darknet.labels", "labels.txt")
HAS_NAMES = re.compile(rb"\bnames['\"]?\s*:")
FURTHEST = 1.5  # a coordinate past this is in pixels


def find_files(files: AnnotationFiles) -> list[str]:
    """Those named as an image is, and any others in a folder called labels."""
    names = [name for name in files.ending_in(".txt") if os.path.basename(name) not in NAME_FILES]
    names = [
        name for name in names if files.images.has_stem_of(name) or "labels" in name.split("/")[:-1]
    ]
    return names if any(LINE.search((files.root / name).read_bytes()) for name in names) else []


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    """Several exports may lie side by side, each with its own numbers for its classes."""
    sources, parts = _sources(files), defaultdict(list)
    for name in names:
        parts[next(iter(nearest(name, sources)), "")].append(name)
    each = [_part(files, source or _source_above(files), own) for source, own in parts.items()]
    classes = list(dict.fromkeys(name for part in each for name in part.classes))
    return Reading([one for part in each for one in part.images], classes, each[0].description)


def _part(files: AnnotationFiles, source: str, names: list[str]) -> Reading:
    """Read the label files that share one data.yaml. `source` is its path, or empty."""
    files.index.claim([source])
    settings, classes = _settings(files, source), dict[str, None]()
    classes_in = cache(lambda folder: _classes(files, settings, folder))
    listed = _images_by_split(files, source, settings)
    listed_folders = {os.path.dirname(image) for images in listed.values() for image in images}
    candidates = []
    for name in names:
        class_names, path = classes_in(os.path.dirname(name)), files.root / name
        classes |= dict.fromkeys(class_names.values())
        with collecting() as errors:
            shapes = _read_shapes(path, class_names, "kpt_shape" in settings)
        if not (shapes or errors or files.images.has_stem_of(name)):
            continue
        expected = re.sub(r"(^|/)labels/(?!.*/labels/)", r"\1images/", name.rpartition(".")[0])
        usual_folders = {os.path.dirname(expected), os.path.dirname(name)}
        try:
            image = files.images.find(expected, name)
        except DataError as error:
            if not listed or usual_folders & listed_folders:
                report(errors[0] if errors else error.at(path))
            continue
        annotated = AnnotatedImage(image, str(path), shapes, is_normalized=True, errors=errors)
        candidates.append((os.path.dirname(image) in usual_folders, annotated))
    images = _with_stated_splits(_true_labels(candidates), listed)
    return Reading(images, list(classes), f", with {source}" if source else "")


def _read_shapes(path: Path, class_names: dict[int, str], has_key_points: bool) -> list[Shape]:
    shapes = []
    for number, line in read_lines(path):
        if not line.startswith("#"):
            with faults_at(f"{path}, line {number}"):
                shapes.append(_shape(line, class_names, has_key_points))
    return shapes


def _images_by_split(
    files: AnnotationFiles, source: str, settings: dict[str, Any]
) -> dict[str, set[str]]:
    """Return the images of each split that data.yaml names. It is empty unless train has some."""
    listed = {
        split: set(_listed(files, source, settings[split]))
        for split in SPLITS
        if settings.get(split)
    }
    if not listed.get("train"):
        return {}
    # Naming one folder twice is how a data.yaml says that there is no val, or no test.
    for split, other in (("test", "val"), ("test", "train"), ("val", "train")):
        if listed.get(split) and listed[split] == listed.get(other):
            del listed[split]
    return listed


def _with_stated_splits(
    annotated: dict[str, AnnotatedImage], listed: dict[str, set[str]]
) -> list[AnnotatedImage]:
    """Return the images with the splits that data.yaml gives them. It leaves out all others."""
    if not listed:
        return list(annotated.values())
    images = [
        replace(annotated.get(path, AnnotatedImage(path, "")), split=split)
        for split, paths in listed.items()
        if not paths.isdisjoint(annotated)
        for path in sorted(paths)
    ]
    # A split whose path leads nowhere is found by its folder, as val/ is for valid/images.
    unresolved = {split for split, paths in listed.items() if not paths}
    for path in annotated.keys() - {image.path for image in images}:
        by_folder = split_in_path(os.path.dirname(path))
        split = by_folder if by_folder in unresolved else UNUSED
        images.append(replace(annotated[path], split=split))
    return images


def _true_labels(every: list[tuple[bool, AnnotatedImage]]) -> dict[str, AnnotatedImage]:
    """By image. A folder's own labels win over others, such as the predictions in runs/."""
    served = {os.path.dirname(each.path) for is_twin, each in every if is_twin}
    found, passed = dict[str, AnnotatedImage](), set()
    for is_twin, each in every:
        if not is_twin and os.path.dirname(each.path) in served:
            passed.add(os.path.dirname(each.where))
        elif (other := found.setdefault(each.path, each)) is not each:
            mend = "Choose with dataset.annotations=FOLDER."
            raise bad(f"{other.where} annotates {each.path} too. {mend}").at(each.where)
    for folder in sorted(passed):
        warn("not used: its images have labels of their own.", kind="unused file", where=folder)
    return found


def _shape(line: str, classes: dict[int, str], has_key_points: bool) -> Shape:
    number, *values = numbers(line.split())
    if number != int(number) or number < 0 or (classes and number not in classes):
        raise bad(
            f"{number:g} is not the number of a class, from 0 to {max(classes, default='N')}."
        )
    label = classes.get(int(number), str(int(number)))
    values = values[:4] if has_key_points or len(values) == 5 else values  # the fifth is a score
    if max(map(abs, values), default=0) > FURTHEST:
        what = (
            "pixels" if values[4:] == [] else "pixels, or key points with no kpt_shape in data.yaml"
        )
        raise bad(f"its numbers are {what}. YOLO's are shares of the image's width and height.")
    if len(values) < 4:
        raise bad("a line is a class, and then a box's centre, width and height, or a polygon.")
    if len(values) > 4:
        return Shape(label, around(values), outline=[values])
    x, y, width, height = values
    return Shape(label, around([x - width / 2, y - height / 2, x + width / 2, y + height / 2]))


def _sources(files: AnnotationFiles) -> list[str]:
    """The YAML files that have `names`, with data.yaml first."""
    names = [name for name in files.index.others if name.lower().endswith((".yaml", ".yml"))]
    names = [name for name in names if HAS_NAMES.search((files.root / name).read_bytes())]
    return sorted(names, key=lambda each: stem_of(each) != "data")


def _source_above(files: AnnotationFiles) -> str:
    """The root may be one split of an export."""
    is_split = split_in(files.root.name) and (files.root / "../data.yaml").is_file()
    return "../data.yaml" if is_split else ""


def _settings(files: AnnotationFiles, source: str) -> dict[str, Any]:
    """All is read as text, so a class may be called no."""
    try:
        found = (
            dict(yaml.load((files.root / source).read_bytes(), yaml.BaseLoader)) if source else {}
        )
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise bad(f"it is not YAML ({error}).").at(files.root / source) from error
    if "validation" in found:
        found.setdefault("val", found["validation"])
    return {k: v for k, v in found.items() if k not in SPLITS or not source.startswith("../")}


def _classes(files: AnnotationFiles, settings: dict[str, Any], folder: str) -> dict[int, str]:
    given = settings.get("names")
    if not isinstance(given, list | dict):
        lists = [
            k
            for k in files.index.others
            if os.path.basename(k) in NAME_FILES or k.endswith(".names")
        ]
        lists = nearest(f"{folder}/", lists)
        files.index.claim(lists)
        each = [[line for _, line in read_lines(files.root / name)] for name in lists]
        given = max(each, key=len, default=[])
        if any(own != given[: len(own)] for own in each):
            raise bad(f"{some(lists)} differ. Put its own in it.").at(files.root / folder)
    if isinstance(given, dict) and not all(map(str.isdecimal, given)):
        raise bad("the keys of `names` in its YAML file must be numbers.").at(files.root)
    pairs = sorted(
        (int(k), v) for k, v in (given.items() if isinstance(given, dict) else enumerate(given))
    )
    return dict(zip(dict(pairs), numbered_apart([str(v).strip() for _, v in pairs]), strict=True))


def _listed(files: AnnotationFiles, source: str, given: str | list[str] | None) -> Iterator[str]:
    """The images of a split. Its paths are often another machine's, so only their ends count."""
    for path in [given] if isinstance(given, str) else given or ():
        parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]
        # A last part such as images says nothing by itself, if the path has a split before it.
        ends = [
            "/".join(parts[at:])
            for at in range(len(parts) - (parts[1:] != [] and parts[-1] == "images"))
        ]
        places = (os.path.join(top, end) for end in ends for top in (os.path.dirname(source), ""))
        place = next((each for each in places if (files.root / each).exists()), "")
        if place.endswith(".txt"):
            files.index.claim([place])
            yield from SplitLists(files.index, files.index.images).read(place)
        elif place:
            yield from (image for image in files.index.images if image.startswith(f"{place}/"))


FORMAT = AnnotationFormat(
    title="YOLO's text files", find_files=find_files, read=read, omits_empty_images=True
)
