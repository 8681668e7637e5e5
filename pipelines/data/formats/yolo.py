"""The reader of YOLO's text files: a file for each image, with a line for each object.

An "export" is a set of label files with the data.yaml that names their classes and splits.
"""

import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

from pipelines.core import report, warn
from pipelines.core.errors import collect_errors
from pipelines.data.examples import to_relative_path
from pipelines.data.formats import unread, yolo_lines, yolo_settings
from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    BoxFormat,
    ReadResult,
    Shape,
    make_annotation_error,
    report_parsing_errors,
)
from pipelines.data.formats.files import AnnotationFiles, find_nearest_paths
from pipelines.data.splits.folders import UNUSED, detect_path_split
from pipelines.io.text import read_lines

NORMALIZED_BOX_LINE = re.compile(rb"^\W{0,3}\d++(?:[ \t]++[01]?+\.\d++){4}", re.M)
PREDICTIONS_FOLDER = re.compile(r"(^|/)(runs|pred\w*|results?)(/|$)", re.I)


class LabelCandidate(NamedTuple):
    """An image with the shapes of one label file. Several label files may match one image."""

    image: AnnotatedImage
    # Whether the label file is beside the image, or in the labels/ that matches its images/.
    is_in_standard_folder: bool


def find_files(files: AnnotationFiles) -> list[str]:
    """Return YOLO's label files, or [] if the root has none.

    These are the text files that have an image's stem or are in a labels/ folder, and any others
    with lines of normalized boxes.
    """

    def has_line(name: str, pattern: re.Pattern[bytes]) -> bool:
        """Return whether any line of a text file matches the pattern."""
        content = (files.root / name).read_bytes().replace(b"\r", b"\n")
        return bool(pattern.search(content))

    def is_other_format(name: str) -> bool:
        """Return whether a text file is in another known annotation format, such as DOTA."""
        return unread.recognize_format(files.root / name) in unread.OTHER_TEXT_FORMATS

    text_files = [
        name
        for name in files.filter_by_ending(".txt")
        if os.path.basename(name) not in yolo_settings.CLASS_NAME_FILES
    ]
    likely_files = {
        name
        for name in text_files
        if files.images.has_matching_stem(name) or "labels" in name.split("/")[:-1]
    }

    def has_yolo_labels(names: list[str]) -> bool:
        """Return whether any of these text files has a line in YOLO's format."""
        return any(has_line(name, yolo_lines.LABEL_LINE) for name in names if name in likely_files)

    if not has_yolo_labels(text_files):
        return []
    # DOTA, KITTI and VisDrone store their own text files in the same folders.
    label_files = [
        name
        for name in text_files
        if has_line(name, NORMALIZED_BOX_LINE)
        or (name in likely_files and not is_other_format(name))
    ]
    return label_files if has_yolo_labels(label_files) else []


def read(files: AnnotationFiles, names: list[str]) -> ReadResult:
    """Read YOLO label files into annotated images, each with the data.yaml that is nearest to it.

    A root may hold several exports, and each has its own class indices.
    """
    yaml_files = yolo_settings.find_yaml_files(files)
    label_files_by_yaml = defaultdict(list)
    for name in names:
        nearest_yaml_files = find_nearest_paths(name, yaml_files)
        yaml_file = nearest_yaml_files[0] if nearest_yaml_files else ""
        label_files_by_yaml[yaml_file].append(name)

    exports = [
        _read_export(files, yaml_file, label_files)
        for yaml_file, label_files in label_files_by_yaml.items()
    ]
    images = [image for export in exports for image in export.images]
    classes = list(dict.fromkeys(name for export in exports for name in export.classes))
    return ReadResult(images, classes, exports[0].description)


def _read_export(files: AnnotationFiles, yaml_file: str, label_files: list[str]) -> ReadResult:
    """Read the label files that share one data.yaml. `yaml_file` is "" if they have none."""
    files.index.claim([yaml_file])
    config = yolo_settings.read_yaml(files, yaml_file) if yaml_file else {}
    box_format = files.settings.box_format
    if not box_format and "kpt_shape" in config:
        box_format = "cxcywh"

    @cache
    def get_class_names(folder: str) -> dict[int, str]:
        """Return the class names that apply to the label files in a folder."""
        return yolo_settings.read_class_names(files, config, folder)

    images_by_split = yolo_settings.list_images_by_split(files, yaml_file, config)
    listed_folders = {os.path.dirname(path) for paths in images_by_split.values() for path in paths}

    candidates = []
    missing_images = []
    for name in label_files:
        class_names = get_class_names(os.path.dirname(name))
        with collect_errors() as errors:
            shapes = _read_shapes(files, name, class_names, box_format)
        if not (shapes or errors or files.images.has_matching_stem(name)):
            continue

        # YOLO finds an image by replacing the last labels/ in its label file's path with images/.
        expected_image = re.sub(
            r"(^|/)labels/(?!.*/labels/)", r"\1images/", name.rpartition(".")[0]
        )
        standard_folders = {os.path.dirname(expected_image), os.path.dirname(name)}
        image = files.find_image(expected_image, name, str(files.root / name))
        image.is_normalized = True
        if not image.errors:
            image.shapes = shapes
            image.errors = errors
            candidates.append(
                LabelCandidate(image, os.path.dirname(image.path) in standard_folders)
            )
        elif not images_by_split or standard_folders & listed_folders:
            missing_images.append(replace(image, errors=errors or image.errors))
        else:
            files.leftovers.count_left_out("label file(s) with no image", "by data.yaml", name)

    images = _assign_splits(_choose_ground_truth(files, candidates), images_by_split)
    if not box_format:
        _require_no_key_points(images)

    folders = dict.fromkeys(map(os.path.dirname, label_files))
    classes = dict.fromkeys(name for folder in folders for name in get_class_names(folder).values())
    description = f", with {yaml_file}" if yaml_file else ""
    return ReadResult(images + missing_images, list(classes), description)


def _read_shapes(
    files: AnnotationFiles, name: str, class_names: dict[int, str], box_format: BoxFormat | None
) -> list[Shape]:
    """Return the shapes in one label file, and report each line that cannot be parsed."""
    path = files.root / name
    shapes = []
    for line_number, line in read_lines(path):
        if not line.startswith("#"):
            with report_parsing_errors(f"{path}, line {line_number}"):
                shape = yolo_lines.parse_line(line, class_names, box_format, files.leftovers, name)
                shapes.append(shape)
    return shapes


def _require_no_key_points(images: list[AnnotatedImage]) -> None:
    """Report an error for each folder whose polygons may really be boxes with key points.

    A folder's lines are judged together, because a single line may fit either meaning.
    """
    images_by_folder = defaultdict(list)
    for image in images:
        if image.split != UNUSED and any(shape.outline for shape in image.shapes):
            images_by_folder[os.path.dirname(image.where)].append(image)

    for folder_images in images_by_folder.values():
        polygons = (
            shape.outline[0] for image in folder_images for shape in image.shapes if shape.outline
        )
        if yolo_lines.may_be_key_points(list(islice(polygons, yolo_lines.MAX_EXAMINED_LINES))):
            cause = (
                "its lines may be polygons, or boxes with key points after them. For key points, "
                f"add kpt_shape to data.yaml or {yolo_lines.BOX_ONLY_REMEDY} For polygons, set "
                "dataset.box_format=polygon."
            )
            report(make_annotation_error(cause).with_location(folder_images[0].where))


def _assign_splits(
    images_by_path: dict[str, AnnotatedImage], images_by_split: dict[str, set[str]]
) -> list[AnnotatedImage]:
    """Return the images with the splits that data.yaml gives them, and `UNUSED` for all others.

    A listed image with no label file is added with no shapes, unless its split has no labels.
    """
    if not images_by_split:
        return list(images_by_path.values())

    images = []
    for split, paths in images_by_split.items():
        if paths.isdisjoint(images_by_path):
            continue
        for path in sorted(paths):
            image = images_by_path.get(path, AnnotatedImage(path, ""))
            images.append(replace(image, split=split))

    # If a split's path has no images, folder names decide: val/ then stands in for valid/images.
    unresolved_splits = {split for split, paths in images_by_split.items() if not paths}
    for path in images_by_path.keys() - {image.path for image in images}:
        folder_split = detect_path_split(os.path.dirname(path))
        split = folder_split if folder_split in unresolved_splits else UNUSED
        images.append(replace(images_by_path[path], split=split))
    return images


def _choose_ground_truth(
    files: AnnotationFiles, candidates: list[LabelCandidate]
) -> dict[str, AnnotatedImage]:
    """Return one annotation for each image path, preferring label files in the standard folder.

    Label files elsewhere are skipped with a warning if they are predictions, empty, or for images
    that already have labels. Any others must be selected by dataset.annotations.
    """
    standard_paths = {image.path for image, is_standard in candidates if is_standard}
    labelled_image_folders = {os.path.dirname(path) for path in standard_paths}

    images_by_path: dict[str, AnnotatedImage] = {}
    skipped_folders = set()
    for image, is_standard in candidates:
        label_folder = os.path.dirname(to_relative_path(image.where, files.root))
        if not is_standard and os.path.dirname(image.path) in labelled_image_folders:
            is_prediction = PREDICTIONS_FOLDER.search(label_folder) and not files.selected_files
            if image.path in standard_paths or is_prediction or not image.shapes:
                skipped_folders.add(label_folder)
                continue
            if not files.selected_files:
                _reject_second_label_folder(files, image, label_folder)

        first_image = images_by_path.setdefault(image.path, image)
        if first_image is not image:
            raise make_annotation_error(
                f"{first_image.where} annotates {image.path} too. Choose with "
                "dataset.annotations=FOLDER."
            ).with_location(image.where)

    for folder in sorted(skipped_folders):
        cause = "not used: these are predictions, or their images have labels of their own."
        warn(cause, kind="unused file", where=files.root / folder)
    return images_by_path


def _reject_second_label_folder(files: AnnotationFiles, image: AnnotatedImage, folder: str) -> None:
    """Report an error for an image whose only label file is outside the standard label folder.

    `folder` is the other folder. Loading stops, unless dataset.leave_out names its files.
    """
    cause = f"it is in a second folder of labels, and {image.path} has no label file in the first."
    remedy = "To read both, name them in dataset.annotations=[FOLDER,FOLDER]."
    pattern = os.path.join(folder, "*.txt") if folder else os.path.basename(image.where)
    files.leftovers.reject_unread(pattern, cause, image.where, remedy)


FORMAT = AnnotationFormat(
    title="YOLO's text files",
    find_files=find_files,
    read=read,
    settings=("box_format",),
    omits_empty_images=True,
)
