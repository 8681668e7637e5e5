"""Detecting annotation files that no reader claimed, so that none is silently ignored."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pipelines.core import UserError, warn
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.formats.packed import PackedImage
from pipelines.data.lookup import get_stem

HEAD_BYTES = 1 << 16  # Most formats are recognized from this many of a file's first bytes.
# This many bytes are searched for image names, and in JSON, which may list its shapes last.
MAX_SEARCHED_BYTES = 1 << 26
MAX_SAMPLED_FILES = 200
UTF8_BOM = b"\xef\xbb\xbf"

# The quantifiers are possessive, so that a search takes linear time.
NUMBER = rb"-?+\d++(?:\.\d++)?+(?:e-?+\d++)?+"
NUMBER_AND_SPACE = rb"(?:%s[ \t]++)" % NUMBER
NUMBER_AND_COMMA = rb"(?:%s, ?+)" % NUMBER
WORD = rb"[A-Za-z][^\s,]*+"
GEOMETRY_COLUMNS = (
    rb"x_?min|x_?1|left|l,t,r,b|x,y|c_?x|x_?center|b?box|polygon|points|rle|encoded_?pixels"
    rb"|region_shape_attributes"
)
# A file in one of these formats has scores only if it holds a model's predictions.
PREDICTION_FORMATS = ("COCO's JSON", "a JSON file of boxes", "a table of boxes")
SCORE_FIELD = re.compile(rb'(?i)"(score|conf|confidence)"\s*:|\A[^\n]*\b(score|conf|confidence)\b')

# A signature is a format's title, with the patterns that must all occur in a file of that format.
OTHER_TEXT_FORMATS = {
    "DOTA's text": [rb"^%s{8}%s" % (NUMBER_AND_SPACE, WORD)],
    "KITTI's text": [rb"^%s %s{13}%s" % (WORD, NUMBER_AND_SPACE, NUMBER)],
    "VisDrone's text": [rb"^(?:-?+\d++,){7}\d++,?+\r?$"],
    "ICDAR's or MOT's text": [rb"^%s{8}" % NUMBER_AND_COMMA],
    "WIDER FACE's text": [rb"\.jpg\r?\n\d++\r?\n%s{4}" % NUMBER_AND_SPACE],
}
# The signatures for each file extension. The first one that matches wins.
SIGNATURES: dict[str, Mapping[str, Sequence[bytes]]] = {
    ".txt": {
        **OTHER_TEXT_FORMATS,
        "YOLO's text": [rb"^\d++(?:[ \t]++[01]?+\.\d++){4}"],
        "a text file of boxes": [rb"^(?:[^\s,]++[ \t,]++)?(?:%s[ \t,]++){3}%s" % (NUMBER, NUMBER)],
    },
    ".xml": {
        "CVAT's XML": [rb"<annotations>", rb"<(?:image|track|meta)\b"],
        "dlib's XML": [rb"<image file=", rb"<box\b"],
        "Pascal VOC's XML": [rb"<bndbox>"],
        "an XML file of regions": [rb"<(?:Vertex|Coords|Coordinate|polygon|box)\b"],
    },
    ".json": {
        "Label Studio's JSON": [rb'"from_name"', rb'"(?:annotations|completions|completed_by)"'],
        "Label Studio's predictions": [rb'"from_name"', rb'"predictions"'],
        "Label Studio's JSON-MIN": [rb'"(?:rectanglelabels|polygonlabels|brushlabels)"'],
        "VIA's JSON": [rb'"shape_attributes"'],
        "Create ML's JSON": [rb'"annotations?"', rb'"coordinates"'],
        "Supervisely's JSON": [rb'"classTitle"'],
        "Cityscapes' JSON": [rb'"imgHeight"', rb'"polygon"'],
        "BDD100K's JSON": [rb'"(?:box2d|poly2d)"'],
        "LabelMe's JSON": [rb'"shapes"', rb'"points"'],
        "COCO's JSON": [rb'"(?:file_name|image_id)"', rb'"(?:bbox|segmentation)"'],
        "GeoJSON": [rb'"FeatureCollection"'],
        "a JSON file of boxes": [rb'"(?:bbox|boxes|bounding_?box|polygon|segmentation|x_?min)"'],
    },
    ".geojson": {"GeoJSON": [rb'"coordinates"']},
    ".csv": {
        "a table of boxes": [
            rb"(?i)\A(?:[^\n]*?[,;\t])??\"?+(?:%s)\"?+(?:[,;\t\r]|$)" % GEOMETRY_COLUMNS
        ],
        "a table of boxes with no header": [
            rb"\A[^\n,]++,(?:[^\n,]++,)?%s{3}%s" % (NUMBER_AND_COMMA, NUMBER)
        ],
    },
}
SIGNATURES |= {".jsonl": SIGNATURES[".json"], ".tsv": SIGNATURES[".csv"]}
POSSIBLE_FILE_NAME = re.compile(r"""[^"'/\\<>,;\t\r\n]++""")


def recognize_format(path: Path) -> str | None:
    """Return the title of the annotation format that a file seems to have, or None.

    Sample submissions and a model's predictions do not count as annotations.
    """
    extension = path.suffix.lower()
    signatures = SIGNATURES.get(extension)
    if not signatures or "submission" in path.name.lower() or not path.is_file():
        return None

    byte_count = MAX_SEARCHED_BYTES if extension == ".json" else HEAD_BYTES
    with path.open("rb") as file:
        head = file.read(byte_count).removeprefix(UTF8_BOM)

    for title, patterns in signatures.items():
        if all(re.search(pattern, head, re.M) for pattern in patterns):
            holds_predictions = title in PREDICTION_FORMATS and SCORE_FIELD.search(head)
            return None if holds_predictions or title.endswith("predictions") else title
    return None


def describe_first_unread_file(root: Path, names: Iterable[str]) -> str:
    """Return advice about the first of these files that looks like annotations, or ""."""
    candidates = [name for name in names if name.lower().endswith(tuple(SIGNATURES))]
    for name in _sample_evenly(candidates):
        if title := recognize_format(root / name):
            remedy = "Convert it to COCO's JSON or to YOLO's text files."
            if title.startswith("Label Studio"):
                remedy = "Export the whole project from Label Studio, and choose the format JSON."
            return f"{name} looks like {title}, which is not read here. {remedy}"
    return ""


def check_unclaimed_files(files: AnnotationFiles, images: Sequence[PackedImage]) -> None:
    """Report an error for an unclaimed file that annotates an image which the read files do not.

    Other unclaimed annotation files get a warning, or are counted as left out by the settings.
    """
    _require_selected_files_read(files)

    names_by_format_and_folder = defaultdict(list)
    for name, title in _recognize_unclaimed_files(files):
        names_by_format_and_folder[title, os.path.dirname(name)].append(name)
    if not names_by_format_and_folder:
        return

    selected_names = set(files.names) if files.selected_files else set()
    has_selection = bool(files.settings.format or files.selected_files)
    annotated_paths = {image.path for image in images if image.where}
    paths_with_shapes = {image.path for image in images if image.has_shapes}
    for (title, _), names in names_by_format_and_folder.items():
        if has_selection and selected_names.isdisjoint(names):
            reason = "by dataset.format or annotations"
            files.leftovers.count_left_out("file(s)", reason, names[0], len(names))
            continue

        missed = _find_missed_annotation(files, title, names, annotated_paths, paths_with_shapes)
        if missed:
            name, image_name = missed
            cause = f"it looks like {title}, which is not read here, and it annotates {image_name}."
            remedy = "Convert it to the format of the other annotation files."
            pattern = _build_leave_out_pattern(files, names)
            files.leftovers.reject_unread(pattern, cause, files.root / name, remedy)
        elif has_selection or any(
            _find_image_names(files, name) for name in names[:MAX_SAMPLED_FILES]
        ):
            cause = f"not used: {len(names):,} file(s) like this look like {title}."
            warn(cause, kind="unused file", where=files.root / names[0])


def _sample_evenly(names: list[str]) -> list[str]:
    """Return at most `MAX_SAMPLED_FILES` of the names, evenly spaced."""
    step = len(names) // MAX_SAMPLED_FILES + 1
    return names[::step]


def _require_selected_files_read(files: AnnotationFiles) -> None:
    """Raise a `UserError` if an entry of dataset.annotations has no file that a reader claimed."""
    for selected_path, names in files.selected_files.items():
        if not any(files.index.is_claimed(name) for name in names):
            advice = (
                describe_first_unread_file(files.root, names)
                or "Leave it out, or correct dataset.format."
            )
            raise UserError(f"dataset.annotations: nothing in {selected_path} is read. {advice}")


def _recognize_unclaimed_files(files: AnnotationFiles) -> Iterator[tuple[str, str]]:
    """Yield the name and the format's title of each unclaimed file that looks like annotations.

    If a sample of a folder's files all give one result, the rest are not opened.
    """
    names_by_folder_and_extension = defaultdict(list)
    for name in dict.fromkeys([*files.names, *files.index.non_image_files]):
        if not files.index.is_claimed(name):
            key = os.path.dirname(name), os.path.splitext(name)[1]
            names_by_folder_and_extension[key].append(name)

    for names in names_by_folder_and_extension.values():
        sampled = {name: recognize_format(files.root / name) for name in _sample_evenly(names)}
        if len(set(sampled.values())) == 1:
            titles = dict.fromkeys(names, sampled[names[0]])
        else:
            titles = {
                name: sampled.get(name) or recognize_format(files.root / name) for name in names
            }
        for name, title in titles.items():
            if title:
                yield name, title


def _find_missed_annotation(
    files: AnnotationFiles,
    title: str,
    names: list[str],
    annotated_paths: set[str],
    paths_with_shapes: set[str],
) -> tuple[str, str] | None:
    """Return the first of these files that annotates an image which the read files do not.

    The result is the file's name with its name for the image, or None if there is no such file.
    """
    for name in names:
        is_for_one_image = files.images.has_matching_stem(name)
        if title == "GeoJSON" and not is_for_one_image:
            continue  # GeoJSON that names many images is an index of tiles.

        # A file for one image was recognized by a shape in it, so its image must have shapes.
        # A file for many images may also name empty ones.
        covered_paths = paths_with_shapes if is_for_one_image else annotated_paths
        for image_name in _find_image_names(files, name):
            if covered_paths.isdisjoint(files.images.find_candidates(image_name)):
                return name, image_name
    return None


def _find_image_names(files: AnnotationFiles, name: str) -> list[str]:
    """Return the name of the image that a file is named after, or else of those it mentions."""
    for stem in (get_stem(name), get_stem(name).removeprefix("gt_")):
        if files.images.has_candidate(stem):
            return [stem]

    with (files.root / name).open("rb") as file:
        text = file.read(MAX_SEARCHED_BYTES).decode(errors="replace")
    tokens = dict.fromkeys(token.strip() for token in POSSIBLE_FILE_NAME.findall(text))
    tokens |= dict.fromkeys(token.split()[0] for token in tokens if " " in token)

    image_names = []
    for token in tokens:
        # A bare number, even with an exponent, is more likely a coordinate than an image's stem.
        if not re.search("[a-df-zA-Z_]", token):
            continue
        if files.images.has_candidate(token):
            image_names.append(token)
        # Label Studio puts eight characters and a dash before an upload's name.
        if len(token) > 9 and token[8] == "-" and files.images.has_candidate(token[9:]):
            image_names.append(token[9:])
    return image_names


def _build_leave_out_pattern(files: AnnotationFiles, names: list[str]) -> str:
    """Return a value for dataset.leave_out that matches these files, and no claimed file."""
    folder = os.path.dirname(names[0])
    extension = os.path.splitext(names[0])[1]
    prefix = f"{folder}/" if folder else ""
    would_match_claimed_file = any(
        name.startswith(prefix) and name.endswith(extension) and files.index.is_claimed(name)
        for name in files.index.non_image_files
    )
    folder_has_wildcards = re.search(r"[][*?]", folder)
    if len(names) == 1 or would_match_claimed_file or folder_has_wildcards:
        return ",".join(names[:MAX_SAMPLED_FILES])
    return f"{prefix}*{extension}"
