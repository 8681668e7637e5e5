"""YOLO's text files: one for each image, with a line for each object. data.yaml names classes."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import yaml

from pipelines.core.names import SPLITS, numbered_apart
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
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
FURTHEST = 2  # a coordinate past this is in pixels


def files(tree: Tree) -> list[str]:
    """Those named as an image is, and any others in a folder called labels."""
    names = [name for name in tree.ending(".txt") if os.path.basename(name) not in NAME_FILES]
    names = [name for name in names if tree.has_stem(name) or "labels" in name.split("/")[:-1]]
    return names if any(LINE.search((tree.root / name).read_bytes()) for name in names) else []


def read(tree: Tree, names: list[str]) -> Reading:
    source, settings = _settings(tree)
    classes, found = _classes(tree, settings), {}
    for name in names:
        with faults_at(path := tree.root / name):
            shapes = []
            for number, line in read_lines(path):
                with faults_at(f"{path}, line {number}"):
                    shapes += [_shape(line, classes, "kpt_shape" in settings)] * (line[0] != "#")
            if shapes or tree.has_stem(name):
                twin = re.sub(r"(^|/)labels/(?!.*/labels/)", r"\1images/", name.rpartition(".")[0])
                image = tree.image(twin, name)
                found[image] = Annotated(image, str(path), shapes, is_relative=True)
    listed = {split: set(_listed(tree, source, settings.get(split))) for split in SPLITS}
    about = f", with {source}" * bool(source)
    if not listed["train"]:
        return Reading(list(found.values()), list(classes.values()), about)
    # Naming one folder twice is how a data.yaml says that there is no val.
    listed |= {
        k: set() for k, other in (("val", "train"), ("test", "val")) if listed[k] == listed[other]
    }
    chosen = [
        replace(found.get(image, Annotated(image, "")), split=split)
        for split, images in listed.items()
        for image in sorted(images)
        if not images.isdisjoint(found)
    ]
    others = [each for each in found.values() if not any(each.image in k for k in listed.values())]
    return Reading(chosen + others, list(classes.values()), about)


def _shape(line: str, classes: dict[int, str], has_key_points: bool) -> Shape:
    number, *values = numbers(line.split())
    if number != int(number) or number < 0 or (classes and number not in classes):
        raise bad(
            f"{number:g} is not the number of a class, from 0 to {max(classes, default='N')}."
        )
    label = classes.get(int(number), str(int(number)))
    values = values[:4] if has_key_points or len(values) == 5 else values  # the fifth is a score
    if max(map(abs, values), default=0) > FURTHEST:
        raise bad("its numbers are pixels. YOLO's are shares of the image's width and height.")
    if len(values) < 4:
        raise bad("a line is a class, and then a box's centre, width and height, or a polygon.")
    if len(values) > 4:
        return Shape(label, around(values), outline=[values])
    x, y, width, height = values
    return Shape(label, around([x - width / 2, y - height / 2, x + width / 2, y + height / 2]))


def _settings(tree: Tree) -> tuple[str, dict[str, Any]]:
    """The uppermost YAML file with `names`. All is read as text, so a class may be called no."""
    names = (name for name in tree.others if name.lower().endswith((".yaml", ".yml")))
    for name in sorted(names, key=lambda each: (each.count("/"), stem_of(each) != "data")):
        if re.search(rb"\bnames['\"]?\s*:", content := (tree.root / name).read_bytes()):
            try:
                return name, dict(yaml.load(content, yaml.BaseLoader))
            except (yaml.YAMLError, ValueError) as error:
                raise bad(f"it is not YAML ({error}).").at(tree.root / name) from error
    return "", {}


def _classes(tree: Tree, settings: dict[str, Any]) -> dict[int, str]:
    lists = [tree.root / name for name in tree.others if os.path.basename(name) in NAME_FILES]
    given = settings.get("names")
    if not isinstance(given, list | dict):
        each = [[line for _, line in read_lines(path)] for path in lists]
        given = max(each, key=len, default=[])
        for path, own in zip(lists, each, strict=True):
            if own != given[: len(own)]:
                raise bad("its classes are not those of the other lists. Keep one.").at(path)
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
