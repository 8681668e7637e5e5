"""YOLO's data.yaml and classes.txt: the classes' names, and each split's images."""

import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

from pipelines.core.names import SPLITS, numbered_apart, some, split_in
from pipelines.data.formats.base import bad
from pipelines.data.formats.files import AnnotationFiles, nearest
from pipelines.data.lookup import stem_of
from pipelines.data.splits.lists import SplitLists
from pipelines.io.text import read_lines

NAME_FILES = ("classes.txt", "_darknet.labels", "labels.txt")
YAML_ENDINGS = (".yaml", ".yml")
HAS_NAMES = re.compile(rb"\bnames['\"]?\s*:")
LONGEST_NAME = 4096  # Aliases could otherwise repeat one long text until the memory is full.


def find_yaml_files(files: AnnotationFiles) -> list[str]:
    """Return the YAML files that have `names`, with data.yaml first."""
    for names in (files.names, files.index.others):
        names = [name for name in names if name.lower().endswith(YAML_ENDINGS)]
        if names := [name for name in names if HAS_NAMES.search((files.root / name).read_bytes())]:
            return sorted(names, key=lambda name: stem_of(name) != "data")
    # The root may be one split of an export.
    is_split = split_in(files.root.name) and (files.root / "../data.yaml").is_file()
    return ["../data.yaml"] if is_split else []


def read_yaml(files: AnnotationFiles, name: str) -> dict[str, Any]:
    """Return a data.yaml's settings. All is read as text, so a class may be called no."""
    path = files.root / name
    try:
        settings = dict(yaml.load(path.read_bytes(), yaml.BaseLoader))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise bad(f"it is not YAML ({error}).").at(path) from error
    if "validation" in settings:
        settings.setdefault("val", settings["validation"])
    if name == "../data.yaml" and split_in(files.root.name):
        settings = {key: value for key, value in settings.items() if key not in SPLITS}
    for key in ("names", *SPLITS):
        value = settings.get(key, "")
        items = value.values() if isinstance(value, dict) else value
        for item in [value] if isinstance(value, str) else items:
            if not isinstance(item, str) or len(item) > LONGEST_NAME:
                raise bad(f"`{key}` must hold short texts, and no further lists.").at(path)
    return settings


def read_class_names(
    files: AnnotationFiles, settings: dict[str, Any], folder: str
) -> dict[int, str]:
    """Return the names of a folder's classes by their numbers, or {} if nothing names them."""
    names = settings.get("names")
    if not isinstance(names, list | dict):
        lists = list(filter(_is_name_file, files.names)) or filter(
            _is_name_file, files.index.others
        )
        lists = nearest(f"{folder}/", list(lists))
        files.index.claim(lists)
        contents = [[line for _, line in read_lines(files.root / name)] for name in lists]
        names = max(contents, key=len, default=[])
        if any(lines != names[: len(lines)] for lines in contents):
            raise bad(f"{some(lists)} differ. Put its own in it.").at(files.root / folder)
    if isinstance(names, dict) and not all(key.isdecimal() and len(key) < 10 for key in names):
        raise bad("the keys of `names` in its YAML file must be numbers.").at(files.root)
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    by_number = dict(sorted((int(number), name.strip()) for number, name in pairs))
    return dict(zip(by_number, numbered_apart(list(by_number.values())), strict=True))


def images_by_split(
    files: AnnotationFiles, source: str, settings: dict[str, Any]
) -> dict[str, set[str]]:
    """Return the images of each split that data.yaml names. It is empty unless train has some."""
    listed = {
        split: set(_listed_images(files, source, settings[split]))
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


def _is_name_file(name: str) -> bool:
    return os.path.basename(name) in NAME_FILES or name.endswith(".names")


def _listed_images(files: AnnotationFiles, source: str, paths: str | list[str]) -> Iterator[str]:
    """Yield a split's images. Its paths are often another machine's, so only their ends count."""
    tops = (
        [""] if os.path.isabs(source) or source.startswith("../") else [os.path.dirname(source), ""]
    )
    for path in dict.fromkeys([paths] if isinstance(paths, str) else paths):
        parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..")]
        # A last part such as images says nothing by itself, if the path has a split before it.
        count = len(parts) - (len(parts) > 1 and parts[-1] == "images")
        ends = ("/".join(parts[start:]) for start in range(count))
        places = (os.path.join(top, end) for end in ends for top in tops)
        place = next((place for place in places if os.path.exists(files.root / place)), "")
        if place.endswith(".txt"):
            files.index.claim([place])
            yield from SplitLists(files.index, files.index.images).read(place)
        elif place:
            yield from (image for image in files.index.images if image.startswith(f"{place}/"))
