"""YOLO's text files: one for each image, with a line for each object. data.yaml names classes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import yaml

from pipelines.core import warn
from pipelines.core.names import SPLITS, numbered_apart, some, split_in
from pipelines.datasets.boxes.base import (
    Annotated,
    Reading,
    Shape,
    around,
    bad,
    faults_at,
    numbers,
)
from pipelines.datasets.boxes.tree import Tree, stem_of
from pipelines.io.text import read_lines

TITLE = "YOLO's text files"
LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,]+[-+.,\deE]+){4,}\s*$", re.M)
NAME_FILES = ("classes.txt", "_darknet.labels", "labels.txt")
HAS_NAMES = re.compile(rb"\bnames['\"]?\s*:")
FURTHEST = 1.5  # a coordinate past this is in pixels


def files(tree: Tree) -> list[str]:
    """Those named as an image is, and any others in a folder called labels."""
    names = [name for name in tree.ending(".txt") if os.path.basename(name) not in NAME_FILES]
    names = [name for name in names if tree.has_stem(name) or "labels" in name.split("/")[:-1]]
    return names if any(LINE.search((tree.root / name).read_bytes()) for name in names) else []


def read(tree: Tree, names: list[str]) -> Reading:
    """Several exports may lie side by side, each with its own numbers for its classes."""
    sources, parts = _sources(tree), defaultdict(list)
    for name in names:
        parts[next(iter(tree.nearest(name, sources)), "")].append(name)
    each = [_part(tree, source or _source_above(tree), own) for source, own in parts.items()]
    classes = list(dict.fromkeys(name for part in each for name in part.classes))
    return Reading([one for part in each for one in part.found], classes, each[0].about)


def _part(tree: Tree, source: str, names: list[str]) -> Reading:
    settings, every, classes = _settings(tree, source), [], dict[str, None]()
    named = cache(lambda folder: _classes(tree, settings, folder))
    for name in names:
        classes |= dict.fromkeys((own := named(os.path.dirname(name))).values())
        with faults_at(path := tree.root / name):
            shapes = []
            for number, line in read_lines(path):
                with faults_at(f"{path}, line {number}"):
                    shapes += [_shape(line, own, "kpt_shape" in settings)] * (line[0] != "#")
            if shapes or tree.has_stem(name):
                twin = re.sub(r"(^|/)labels/(?!.*/labels/)", r"\1images/", name.rpartition(".")[0])
                image = tree.image(twin, name)
                is_twin = os.path.dirname(image) in map(os.path.dirname, (twin, name))
                every.append((is_twin, Annotated(image, str(path), shapes, is_relative=True)))
    found = _true_labels(every)
    listed = {split: set(_listed(tree, source, settings.get(split))) for split in SPLITS}
    about = f", with {source}" * bool(source)
    if not listed["train"]:
        return Reading(list(found.values()), list(classes), about)
    # Naming one folder twice is how a data.yaml says that there is no val.
    listed |= {
        k: set() for k, other in (("val", "train"), ("test", "val")) if listed[k] == listed[other]
    }
    chosen = [
        replace(found.get(image, Annotated(image, "")), split=split)
        for split, images in listed.items()
        if not images.isdisjoint(found)
        for image in sorted(images)
    ]
    others = [each for each in found.values() if not any(each.image in k for k in listed.values())]
    return Reading(chosen + others, list(classes), about)


def _true_labels(every: list[tuple[bool, Annotated]]) -> dict[str, Annotated]:
    """By image. A folder's own labels win over others, such as the predictions in runs/."""
    served = {os.path.dirname(each.image) for is_twin, each in every if is_twin}
    found, passed = dict[str, Annotated](), set()
    for is_twin, each in every:
        if not is_twin and os.path.dirname(each.image) in served:
            passed.add(os.path.dirname(each.where))
        elif (other := found.setdefault(each.image, each)) is not each:
            mend = "Choose with dataset.annotations=FOLDER."
            raise bad(f"{other.where} annotates {each.image} too. {mend}").at(each.where)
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


def _sources(tree: Tree) -> list[str]:
    """The YAML files that have `names`, with data.yaml first."""
    names = [name for name in tree.others if name.lower().endswith((".yaml", ".yml"))]
    names = [name for name in names if HAS_NAMES.search((tree.root / name).read_bytes())]
    return sorted(names, key=lambda each: stem_of(each) != "data")


def _source_above(tree: Tree) -> str:
    """The root may be one split of an export."""
    is_split = split_in(tree.root.name) and (tree.root / "../data.yaml").is_file()
    return "../data.yaml" if is_split else ""


def _settings(tree: Tree, source: str) -> dict[str, Any]:
    """All is read as text, so a class may be called no."""
    try:
        found = (
            dict(yaml.load((tree.root / source).read_bytes(), yaml.BaseLoader)) if source else {}
        )
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise bad(f"it is not YAML ({error}).").at(tree.root / source) from error
    return {k: v for k, v in found.items() if k not in SPLITS or not source.startswith("../")}


def _classes(tree: Tree, settings: dict[str, Any], folder: str) -> dict[int, str]:
    given = settings.get("names")
    if not isinstance(given, list | dict):
        lists = [
            k for k in tree.others if os.path.basename(k) in NAME_FILES or k.endswith(".names")
        ]
        lists = tree.nearest(f"{folder}/", lists)
        each = [[line for _, line in read_lines(tree.root / name)] for name in lists]
        given = max(each, key=len, default=[])
        if any(own != given[: len(own)] for own in each):
            raise bad(f"{some(lists)} differ. Put its own in it.").at(tree.root / folder)
    if isinstance(given, dict) and not all(map(str.isdecimal, given)):
        raise bad("the keys of `names` in its YAML file must be numbers.").at(tree.root)
    pairs = sorted(
        (int(k), v) for k, v in (given.items() if isinstance(given, dict) else enumerate(given))
    )
    return dict(zip(dict(pairs), numbered_apart([str(v).strip() for _, v in pairs]), strict=True))


def _listed(tree: Tree, source: str, given: str | list[str] | None) -> Iterator[str]:
    """The images of a split. Its paths are often another machine's, so only their ends count."""
    for path in [given] if isinstance(given, str) else given or ():
        parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]
        # A last part such as images says nothing by itself, if the path has a split before it.
        ends = [
            "/".join(parts[at:])
            for at in range(len(parts) - (parts[1:] != [] and parts[-1] == "images"))
        ]
        places = (os.path.join(top, end) for end in ends for top in (os.path.dirname(source), ""))
        place = next((each for each in places if (tree.root / each).exists()), "")
        if place.endswith(".txt"):
            yield from tree.listed(place)
        elif place:
            yield from (image for image in tree.images if image.startswith(f"{place}/"))
