"""The tasks in Label Studio's JSON export: each one's image, and the annotation that counts."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus, urlsplit

from pipelines.core import DataError, UserError
from pipelines.core.names import count_common_parts, format_list
from pipelines.data.formats.base import (
    PARSING_ERRORS,
    AnnotatedImage,
    make_annotation_error,
    record_parsing_errors,
    report_parsing_errors,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.splits.folders import detect_file_split
from pipelines.io.folders import IMAGE_EXTENSIONS

Json = dict[str, Any]
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")  # Label Studio puts this before an upload's name.
PREDICTIONS_ONLY = (
    "Predictions are not labels. Submit each task in Label Studio, and export the project as JSON."
)


class Annotation(NamedTuple):
    """What one annotator submitted for an image."""

    image: AnnotatedImage
    annotator: tuple[str, ...]  # the annotator's id, and their e-mail address if it is known
    is_ground_truth: bool
    time: str  # in ISO 8601, which sorts as text


def read_tasks(
    files: AnnotationFiles,
    names: list[str],
    add_results: Callable[[AnnotationFiles, list[Json], AnnotatedImage], None],
    agree: Callable[[AnnotatedImage, AnnotatedImage], bool],
) -> Iterator[AnnotatedImage]:
    """Yield each image that has a submitted annotation, with what `add_results` reads from it.

    An image may have several annotations, even in several tasks or files. If those do not `agree`,
    dataset.disagreements decides, or else a UserError asks for that setting.
    """
    finder = _ImageFinder(files)
    annotations_by_image: dict[object, list[Annotation]] = defaultdict(list)
    for name in names:
        tasks = _parse_file(files, name)
        rivals = _group_addresses_by_name(tasks)
        for position, task in enumerate(tasks, 1):
            where = f"{files.root / name}, task {task.get('id', position)}"
            with report_parsing_errors(where):
                entries = _list_submitted(files, task, where)
                if not entries:
                    continue
                blank = finder.find(task, name, where)
                if not blank.errors:
                    blank = _reject_file_of_another_task(task, blank, rivals)
                blank.split = detect_file_split(name)
                for entry in entries:
                    image = replace(blank, shapes=[], labels={}, errors=list(blank.errors))
                    with record_parsing_errors(image, where):
                        add_results(files, entry["result"], image)
                    key = where if blank.errors else (image.path, image.split)
                    annotations_by_image[key].append(_to_annotation(entry, image))
    if not annotations_by_image:
        raise UserError(f"No task in {files.root / names[0]} is annotated. {PREDICTIONS_ONLY}")

    disputes = []
    for annotations in annotations_by_image.values():
        chosen = _choose_annotation(annotations, agree, files.settings.disagreements)
        if chosen:
            yield chosen.image
        else:
            disputes.append(annotations)
    _report_disputes(files, disputes)


def _parse_file(files: AnnotationFiles, name: str) -> list[Json]:
    """Return a file's tasks, or raise a `DataError` if it is not a JSON list of objects."""
    path = files.root / name
    try:
        tasks = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        cause = f"it is not JSON in UTF-8 ({error})."
        raise make_annotation_error(cause).with_location(path) from error
    if not all(isinstance(task, dict) for task in tasks):
        raise make_annotation_error("it is not a list of tasks.").with_location(path)
    return list(tasks)


def _list_submitted(files: AnnotationFiles, task: Json, where: str) -> list[Json]:
    """Return a task's annotations that were not cancelled. A task with none is counted."""
    entries = task.get("annotations") or task.get("completions") or []
    submitted = [item for item in entries if not (item.get("was_cancelled") or item.get("skipped"))]
    if not submitted:
        reason = "because they were cancelled" if entries else "because nobody annotated them"
        files.leftovers.count_left_out("task(s)", reason, where)
    return submitted


def _to_annotation(entry: Json, image: AnnotatedImage) -> Annotation:
    """Return an image as one entry of `annotations` has it, with who submitted that and when."""
    user = entry.get("completed_by", "unknown")
    names = [user[key] for key in ("id", "email") if key in user] if type(user) is dict else [user]
    time = str(entry.get("updated_at") or entry.get("created_at") or "")
    return Annotation(image, tuple(map(str, names)), bool(entry.get("ground_truth")), time)


def _choose_annotation(
    annotations: list[Annotation],
    agree: Callable[[AnnotatedImage, AnnotatedImage], bool],
    setting: str | None,
) -> Annotation | None:
    """Return the annotation of an image that counts, or None if that is in dispute."""
    for annotation in annotations:
        if annotation.image.errors:
            return annotation

    candidates = [item for item in annotations if item.is_ground_truth] or annotations
    candidates = [item for item in candidates if setting in item.annotator] or candidates
    *earlier, latest = sorted(candidates, key=lambda annotation: annotation.time)
    if setting == "latest" or all(agree(item.image, latest.image) for item in earlier):
        return latest
    return None


def _report_disputes(files: AnnotationFiles, disputes: list[list[Annotation]]) -> None:
    """Count the images on which annotators disagree if they are skipped, or else ask what to do."""
    if not disputes:
        return
    first = disputes[0][0].image
    if files.settings.disagreements == "skip":
        files.leftovers.count_left_out(
            "image(s)", "because their annotators disagree", first.path, len(disputes)
        )
        return

    annotators = sorted({"/".join(item.annotator) for items in disputes for item in items})
    paths = [items[0].image.path for items in disputes]
    raise make_annotation_error(
        f"the annotations of {len(paths):,} image(s) disagree: {format_list(paths, 3)}. Their "
        f"annotators are {format_list(annotators, 10)}. Set dataset.disagreements to the annotator "
        "to follow, or to latest, or to skip. Or delete the wrong annotations, and export again."
    ).with_location(first.where)


def _group_addresses_by_name(tasks: list[Json]) -> dict[str, set[str]]:
    """Return the paths of the tasks' images on the server, by their file names."""
    paths_by_name = defaultdict(set)
    for task in tasks:
        with suppress(*PARSING_ERRORS):  # A task that counts is reported when it is read.
            path = _decode_address(_get_address(task["data"]))[0]
            paths_by_name[path.rpartition("/")[2]].add(path)
    return paths_by_name


def _reject_file_of_another_task(
    task: Json, image: AnnotatedImage, paths_by_name: dict[str, set[str]]
) -> AnnotatedImage:
    """Return a task's image, with an error if its file fits another task's address as well."""

    def count_shared_folders(path: str) -> int:
        """Count the parts at the end of a path on the server that the file's path has too."""
        return count_common_parts([path.split("/")[::-1], image.path.split("/")[::-1]])

    own_path = _decode_address(_get_address(task["data"]))[0]
    for path in sorted(paths_by_name[own_path.rpartition("/")[2]]):
        is_same = f"/{path}".endswith(f"/{own_path}") or f"/{own_path}".endswith(f"/{path}")
        if not is_same and count_shared_folders(path) >= count_shared_folders(own_path):
            cause = (
                f"there is no image for {own_path}, because {image.path} may be another task's "
                f"{path}. Put each image in a folder with the name that it has on the server."
            )
            error = DataError(cause, kind="missing file", where=image.where)
            return AnnotatedImage(image.where, image.where, errors=[error])
    return image


class _ImageFinder:
    """Finds the file in the root that a task's address on the server stands for."""

    def __init__(self, files: AnnotationFiles) -> None:
        """Store the root's files."""
        self.files = files

    def find(self, task: Json, annotation_file: str, where: str) -> AnnotatedImage:
        """Return a task's image with no annotation yet. It has an error if it is not found."""
        paths = _decode_address(_get_address(task["data"]))
        path = next(filter(self.files.images.has_candidate, paths), None)

        file_name = paths[0].rpartition("/")[2]
        is_upload = "upload/" in paths[0] or task.get("file_upload") == file_name
        if not path and is_upload and UPLOAD_PREFIX.match(file_name):
            path = UPLOAD_PREFIX.sub("", file_name, count=1)
            originals = self._names_by_upload_name.get(path, set())
            if len(originals) > 1:
                cause = f"{file_name} could be {' or '.join(sorted(originals))}. Move one away."
                error = make_annotation_error(cause).with_location(where)
                return AnnotatedImage(where, where, errors=[error])
            path = next(iter(originals), path)
        return self.files.find_image(path or paths[0], annotation_file, where)

    @cached_property
    def _names_by_upload_name(self) -> dict[str, set[str]]:
        """The root's file names, under the names that Django gives them when they are uploaded."""
        names = defaultdict(set)
        for path in self.files.index.images:
            name = path.rpartition("/")[2]
            names[re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))].add(name)
        return names


def _get_address(data: Json) -> str:
    """Return the address of a task's image: the value of `image`, or else its only image's."""
    if isinstance(data.get("image"), str):
        return str(data["image"])
    addresses = [
        value
        for value in data.values()
        if isinstance(value, str) and _decode_address(value)[0].lower().endswith(IMAGE_EXTENSIONS)
    ]
    if len(addresses) != 1:
        cause = f"its data names {len(addresses)} images. Give the one to learn the key `image`."
        raise make_annotation_error(cause)
    return addresses[0]


def _decode_address(address: str) -> list[str]:
    """Return the paths that an address may stand for, the likeliest first."""
    if match := re.search(r"[?&]fileuri=([^&]+)", address):  # The server signs a store's address.
        address = base64.urlsafe_b64decode(unquote(match[1])).decode()
    if match := re.search(r"[?&]d=([^&]*)", address):  # The server reads a local file.
        return [unquote(match[1]), unquote_plus(match[1])]
    # An object store's key may itself have ? or #, which Label Studio does not encode.
    return [unquote(urlsplit(address).path), address]
