"""Reading YOLO's data.yaml and classes.txt, which give the class names and each split's images."""

import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

from pipelines.core.names import SPLITS, disambiguate_names, find_split_in_name, format_list
from pipelines.data.formats.base import make_annotation_error
from pipelines.data.formats.files import AnnotationFiles, find_nearest_paths
from pipelines.data.lookup import get_stem
from pipelines.data.splits.lists import SplitLists
from pipelines.io.text import read_lines

CLASS_NAME_FILES = ("classes.txt", "_darknet.labels", "labels.txt")
YAML_ENDINGS = (".yaml", ".yml")
PARENT_YAML = "../data.yaml"  # It applies when the root is one split's folder of an export.
NAMES_KEY = re.compile(rb"\bnames['\"]?\s*:")
MAX_TEXT_LENGTH = 4096  # YAML aliases could otherwise repeat one long text until memory is full.


def find_yaml_files(files: AnnotationFiles) -> list[str]:
    """Return the YAML files that have the key `names`, with data.yaml first.

    The search tries the files that dataset.annotations selects, the root, and then its parent.
    """
    for names in (files.names, files.index.non_image_files):
        yaml_files = [
            name
            for name in names
            if name.lower().endswith(YAML_ENDINGS)
            and NAMES_KEY.search((files.root / name).read_bytes())
        ]
        if yaml_files:
            return sorted(yaml_files, key=lambda name: get_stem(name) != "data")

    if find_split_in_name(files.root.name) and (files.root / PARENT_YAML).is_file():
        return [PARENT_YAML]
    return []


def read_yaml(files: AnnotationFiles, name: str) -> dict[str, Any]:
    """Return the contents of a data.yaml, or raise a `DataError` if it is not valid.

    Every value is read as text, so that a class called "no" does not become False.
    """
    path = files.root / name
    try:
        config = dict(yaml.load(path.read_bytes(), yaml.BaseLoader))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise make_annotation_error(f"it is not YAML ({error}).").with_location(path) from error

    if "validation" in config:
        config.setdefault("val", config["validation"])
    if name == PARENT_YAML and find_split_in_name(files.root.name):
        config = {key: value for key, value in config.items() if key not in SPLITS}

    for key in ("names", *SPLITS):
        if not _has_only_short_texts(config.get(key, "")):
            cause = f"`{key}` must hold short texts, and no nested lists."
            raise make_annotation_error(cause).with_location(path)
    return config


def read_class_names(files: AnnotationFiles, config: dict[str, Any], folder: str) -> dict[int, str]:
    """Return the class names for a folder of label files, by index, or {} if nothing names them.

    The names come from data.yaml's `config`, or else from the nearest file such as classes.txt.
    """
    names = config.get("names")
    if isinstance(names, dict):
        if not all(key.isdecimal() and len(key) < 10 for key in names):
            cause = "the keys of `names` in its YAML file must be numbers."
            raise make_annotation_error(cause).with_location(files.root)
        indexed_names = [(int(key), name) for key, name in names.items()]
    elif isinstance(names, list):
        indexed_names = list(enumerate(names))
    else:
        indexed_names = list(enumerate(_read_class_name_files(files, folder)))

    names_by_index = dict(sorted((index, name.strip()) for index, name in indexed_names))
    distinct_names = disambiguate_names(list(names_by_index.values()))
    return dict(zip(names_by_index, distinct_names, strict=True))


def list_images_by_split(
    files: AnnotationFiles, yaml_file: str, config: dict[str, Any]
) -> dict[str, set[str]]:
    """Return the image paths of each split that data.yaml names, or {} if train has no images."""
    images_by_split = {
        split: set(_list_split_images(files, yaml_file, config[split]))
        for split in SPLITS
        if config.get(split)
    }
    if not images_by_split.get("train"):
        return {}

    # A data.yaml says that there is no val, or no test, by naming another split's folder again.
    for split, earlier_split in (("test", "val"), ("test", "train"), ("val", "train")):
        images = images_by_split.get(split)
        if images and images == images_by_split.get(earlier_split):
            del images_by_split[split]
    return images_by_split


def _has_only_short_texts(value: Any) -> bool:
    """Return whether a YAML value is a short text, or a flat list or mapping of short texts."""
    if isinstance(value, str):
        return len(value) <= MAX_TEXT_LENGTH
    items = value.values() if isinstance(value, dict) else value
    return all(isinstance(item, str) and len(item) <= MAX_TEXT_LENGTH for item in items)


def _is_class_name_file(name: str) -> bool:
    """Return whether a file's name is one that YOLO tools use for a list of class names."""
    return os.path.basename(name) in CLASS_NAME_FILES or name.endswith(".names")


def _read_class_name_files(files: AnnotationFiles, folder: str) -> list[str]:
    """Claim the class name files that are nearest to a folder, and return the longest one's lines.

    Raises a `DataError` unless each of the others is the start of that list.
    """
    candidates = [name for name in files.names if _is_class_name_file(name)]
    if not candidates:
        candidates = [name for name in files.index.non_image_files if _is_class_name_file(name)]
    nearest_files = find_nearest_paths(f"{folder}/", candidates)
    files.index.claim(nearest_files)

    name_lists = [[line for _, line in read_lines(files.root / name)] for name in nearest_files]
    longest_list = max(name_lists, key=len, default=[])
    if any(names != longest_list[: len(names)] for names in name_lists):
        raise make_annotation_error(
            f"the class names in {format_list(nearest_files)} differ. Give this folder one such "
            "file of its own, with the names that its labels use."
        ).with_location(files.root / folder)
    return longest_list


def _list_split_images(
    files: AnnotationFiles, yaml_file: str, entry: str | list[str]
) -> Iterator[str]:
    """Yield the images of one split's entry in data.yaml, which names folders or .txt lists."""
    if os.path.isabs(yaml_file) or yaml_file.startswith("../"):
        base_folders = [""]
    else:
        base_folders = [os.path.dirname(yaml_file), ""]

    stated_paths = [entry] if isinstance(entry, str) else entry
    for stated_path in dict.fromkeys(stated_paths):
        path = _resolve_path(files, stated_path, base_folders)
        if path.endswith(".txt"):
            files.index.claim([path])
            yield from SplitLists(files.index, files.index.images).read(path)
        elif path:
            yield from (image for image in files.index.images if image.startswith(f"{path}/"))


def _resolve_path(files: AnnotationFiles, stated_path: str, base_folders: list[str]) -> str:
    """Return the existing path in the root that matches the longest tail of `stated_path`, or "".

    Only the tail is compared, because the paths in data.yaml often come from another machine.
    """
    parts = [part for part in re.split(r"[/\\]", stated_path) if part not in ("", ".", "..")]
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    # In a path such as val/images, the last part alone does not identify the split.
    if len(parts) > 1 and parts[-1] == "images":
        tails.pop()

    for tail in tails:
        for base_folder in base_folders:
            path = os.path.join(base_folder, tail)
            if os.path.exists(files.root / path):
                return path
    return ""
