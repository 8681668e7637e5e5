"""YOLO's text files: one for each image, with a line for each object. data.yaml names classes."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import islice

from pipelines.core import report, warn
from pipelines.core.errors import collecting
from pipelines.data.examples import relative
from pipelines.data.formats import unread, yolo_lines, yolo_settings
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    BoxFormat,
    Reading,
    Shape,
    bad,
    faults_at,
)
from pipelines.data.formats.files import AnnotationFiles, nearest
from pipelines.data.splits.folders import UNUSED, split_in_path
from pipelines.io.text import read_lines

NORMALIZED_LINE = re.compile(rb"^\W{0,3}\d++(?:[ \t]++[01]?+\.\d++){4}", re.M)
PREDICTIONS = re.compile(r"(^|/)(runs|pred\w*|results?)(/|$)", re.I)  # in a folder's path


def find_files(files: AnnotationFiles) -> list[str]:
    """Return the files named as an image is, those in a labels/, and others with the same lines."""

    def has_line(name: str, pattern: re.Pattern[bytes]) -> bool:
        return bool(pattern.search((files.root / name).read_bytes().replace(b"\r", b"\n")))

    names = files.ending_in(".txt")
    names = [name for name in names if os.path.basename(name) not in yolo_settings.NAME_FILES]
    usual = {
        name for name in names if files.images.has_stem_of(name) or "labels" in name.split("/")[:-1]
    }
    if not any(has_line(name, yolo_lines.LINE) for name in names if name in usual):
        return []
    # DOTA, KITTI and VisDrone keep their own text files in the same places.
    names = [
        name
        for name in names
        if has_line(name, NORMALIZED_LINE)
        or (name in usual and unread.recognize(files.root / name) not in unread.OTHER_TEXT_FORMATS)
    ]
    return names if any(has_line(name, yolo_lines.LINE) for name in names if name in usual) else []


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    """Several exports may lie side by side, each with its own numbers for its classes."""
    sources, exports = yolo_settings.find_yaml_files(files), defaultdict(list)
    for name in names:
        exports[next(iter(nearest(name, sources)), "")].append(name)
    parts = [_read_export(files, source, label_files) for source, label_files in exports.items()]
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    return Reading(
        [image for part in parts for image in part.images], classes, parts[0].description
    )


def _read_export(files: AnnotationFiles, source: str, names: list[str]) -> Reading:
    """Read the label files that share one data.yaml. `source` is its path, or empty."""
    files.index.claim([source])
    settings = yolo_settings.read_yaml(files, source) if source else {}
    box_format = files.settings.box_format or ("cxcywh" if "kpt_shape" in settings else None)
    classes_in = cache(lambda folder: yolo_settings.read_class_names(files, settings, folder))
    listed = yolo_settings.images_by_split(files, source, settings)
    listed_folders = {os.path.dirname(image) for images in listed.values() for image in images}
    candidates, lost = [], []
    for name in names:
        class_names = classes_in(os.path.dirname(name))
        with collecting() as errors:
            shapes = _read_shapes(files, name, class_names, box_format)
        if not (shapes or errors or files.images.has_stem_of(name)):
            continue
        expected = re.sub(r"(^|/)labels/(?!.*/labels/)", r"\1images/", name.rpartition(".")[0])
        usual_folders = {os.path.dirname(expected), os.path.dirname(name)}
        image = files.annotated_image(expected, name, str(files.root / name))
        image.is_normalized = True
        if not image.errors:
            image.shapes, image.errors = shapes, errors
            candidates.append((os.path.dirname(image.path) in usual_folders, image))
        elif not listed or usual_folders & listed_folders:
            lost.append(replace(image, errors=errors or image.errors))
        else:
            files.leftovers.count("label file(s) with no image", "by data.yaml", name)
    images = _with_stated_splits(_true_labels(files, candidates), listed)
    if not box_format:
        _require_no_key_points(images)
    folders = dict.fromkeys(map(os.path.dirname, names))
    classes = dict.fromkeys(name for folder in folders for name in classes_in(folder).values())
    return Reading(images + lost, list(classes), f", with {source}" if source else "")


def _read_shapes(
    files: AnnotationFiles, name: str, class_names: dict[int, str], box_format: BoxFormat | None
) -> list[Shape]:
    shapes, path = [], files.root / name
    for number, line in read_lines(path):
        if not line.startswith("#"):
            with faults_at(f"{path}, line {number}"):
                shapes.append(
                    yolo_lines.parse_line(line, class_names, box_format, files.leftovers, name)
                )
    return shapes


def _require_no_key_points(images: list[AnnotatedImage]) -> None:
    """Judge each folder's polygons together, since one line alone may fit either reading."""
    by_folder = defaultdict(list)
    for image in images:
        if image.split != UNUSED and any(shape.outline for shape in image.shapes):
            by_folder[os.path.dirname(image.where)].append(image)
    for outlined in by_folder.values():
        polygons = (
            shape.outline[0] for image in outlined for shape in image.shapes if shape.outline
        )
        if yolo_lines.may_be_key_points(list(islice(polygons, yolo_lines.LINES_EXAMINED))):
            cause = "its lines may be polygons, or boxes with key points after them."
            remedy = f"For key points, add kpt_shape to data.yaml or {yolo_lines.BOX_FIRST}"
            other = "For polygons, set dataset.box_format=polygon."
            report(bad(f"{cause} {remedy} {other}").at(outlined[0].where))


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


def _true_labels(
    files: AnnotationFiles, candidates: list[tuple[bool, AnnotatedImage]]
) -> dict[str, AnnotatedImage]:
    """Return each image's labels. A candidate says whether its file lies in the usual place."""
    has_usual = {image.path for is_usual, image in candidates if is_usual}
    served = set(map(os.path.dirname, has_usual))
    chosen, passed = dict[str, AnnotatedImage](), set()
    for is_usual, image in candidates:
        folder = os.path.dirname(relative(image.where, files.root))
        if not is_usual and os.path.dirname(image.path) in served:
            is_prediction = PREDICTIONS.search(folder) and not files.chosen
            if image.path in has_usual or is_prediction or not image.shapes:
                passed.add(folder)
                continue
            if not files.chosen:
                cause = (
                    f"it is in a second folder of labels, and {image.path} has none in the first."
                )
                remedy = "To read both, name them in dataset.annotations=[FOLDER,FOLDER]."
                pattern = os.path.join(folder, "*.txt") if folder else os.path.basename(image.where)
                files.leftovers.refuse(pattern, cause, image.where, remedy)
        if (other := chosen.setdefault(image.path, image)) is not image:
            remedy = "Choose with dataset.annotations=FOLDER."
            raise bad(f"{other.where} annotates {image.path} too. {remedy}").at(image.where)
    for folder in sorted(passed):
        cause = "not used: these are predictions, or their images have labels of their own."
        warn(cause, kind="unused file", where=files.root / folder)
    return chosen


FORMAT = AnnotationFormat(
    title="YOLO's text files",
    find_files=find_files,
    read=read,
    settings=("box_format",),
    omits_empty_images=True,
)
