"""Files that no reader claimed, and that hold annotations all the same."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pipelines.core import UserError, warn
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.formats.packed import PackedImage
from pipelines.data.lookup import stem_of

START_BYTES = 1 << 16  # by which a file is recognized; JSON may list its shapes last
MOST_BYTES = 1 << 26  # that are searched in JSON, or for the names of images
FILES_TRIED = 200
CONVERT = "Convert it to COCO's JSON or to YOLO's text files."
# Quantifiers are possessive, so that a search takes linear time.
NUMBER = rb"-?+\d++(?:\.\d++)?+(?:e-?+\d++)?+"
SPACED, COMMAS = rb"(?:%s[ \t]++)" % NUMBER, rb"(?:%s, ?+)" % NUMBER
WORD = rb"[A-Za-z][^\s,]*+"
GEOMETRY_COLUMNS = (
    rb"x_?min|x_?1|left|l,t,r,b|x,y|c_?x|x_?center|b?box|polygon|points|rle|encoded_?pixels"
    rb"|region_shape_attributes"
)
# A model's answers have scores. These formats have none otherwise.
MAY_BE_PREDICTIONS = ("COCO's JSON", "a JSON file of boxes", "a table of boxes")
SCORES = re.compile(rb'(?i)"(score|conf|confidence)"\s*:|\A[^\n]*\b(score|conf|confidence)\b')
# A format's name, and the patterns that must all be in a file. SIGNATURES has them by ending.
OTHER_TEXT_FORMATS = {
    "DOTA's text": [rb"^%s{8}%s" % (SPACED, WORD)],
    "KITTI's text": [rb"^%s %s{13}%s" % (WORD, SPACED, NUMBER)],
    "VisDrone's text": [rb"^(?:-?+\d++,){7}\d++,?+\r?$"],
    "ICDAR's or MOT's text": [rb"^%s{8}" % COMMAS],
    "WIDER FACE's text": [rb"\.jpg\r?\n\d++\r?\n%s{4}" % SPACED],
}
SIGNATURES: dict[str, Mapping[str, Sequence[bytes]]] = {
    ".txt": {
        **OTHER_TEXT_FORMATS,
        "YOLO's text": [rb"^\d++(?:[ \t]++[01]?+\.\d++){4}"],
        "a text file of boxes": [rb"^(?:[^\s,]++[ \t,]++)?(?:%s[ \t,]++){3}%s" % (NUMBER, NUMBER)],
    },
    ".xml": {
        "CVAT's own XML": [rb"<annotations>", rb"<(?:image|track|meta)\b"],
        "dlib's XML": [rb"<image file=", rb"<box\b"],
        "Pascal VOC's XML": [rb"<bndbox>"],
        "an XML file of regions": [rb"<(?:Vertex|Coords|Coordinate|polygon|box)\b"],
    },
    ".json": {
        "Label Studio's JSON": [rb'"(?:from_name|rectanglelabels|polygonlabels|brushlabels)"'],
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
            rb"\A[^\n,]++,(?:[^\n,]++,)?%s{3}%s" % (COMMAS, NUMBER)
        ],
    },
}
SIGNATURES |= {".jsonl": SIGNATURES[".json"], ".tsv": SIGNATURES[".csv"]}
NAME = re.compile(r"""[^"'/\\<>,;\t\r\n]++""")


def recognize(path: Path) -> str | None:
    """Return the name of the annotation format that a file seems to have, or None."""
    signatures = SIGNATURES.get(path.suffix.lower())
    if not signatures or "submission" in path.name.lower() or not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(
            MOST_BYTES if path.suffix.lower() == ".json" else START_BYTES
        ).removeprefix(b"\xef\xbb\xbf")
    for title, patterns in signatures.items():
        if all(re.search(pattern, start, re.M) for pattern in patterns):
            return None if title in MAY_BE_PREDICTIONS and SCORES.search(start) else title
    return None


def describe_first(root: Path, names: Iterable[str]) -> str:
    """Return a sentence about the first file with annotations that are not read, or ""."""
    candidates = [name for name in names if name.lower().endswith(tuple(SIGNATURES))]
    for name in candidates[:: len(candidates) // FILES_TRIED + 1]:
        if title := recognize(root / name):
            return f"{name} looks like {title}, which is not read here. {CONVERT}"
    return ""


def account_for_other_files(files: AnnotationFiles, images: Sequence[PackedImage]) -> None:
    """Stop at an unclaimed file that annotates an image which the format's files do not."""
    index, leftovers, root = files.index, files.leftovers, files.root
    for chosen, names in files.chosen.items():
        if not any(map(index.is_claimed, names)):
            about = describe_first(root, names) or "Leave it out, or correct dataset.format."
            raise UserError(f"dataset.annotations: nothing in {chosen} is read. {about}")
    groups = defaultdict(list)  # by format and folder
    for name, title in _recognize_unclaimed(files):
        groups[title, os.path.dirname(name)].append(name)
    if not groups:
        return
    chosen_names = set(files.names if files.chosen else ())
    is_chosen = files.settings.format or files.chosen
    annotated = {image.path for image in images if image.where}
    with_shapes = {image.path for image in images if image.has_shapes}
    for (title, _), names in groups.items():
        if is_chosen and chosen_names.isdisjoint(names):
            leftovers.count("file(s)", "by dataset.format or annotations", names[0], len(names))
            continue
        # A file for one image is recognized by a shape in it. One for many may name empty images.
        missed = (
            (name, image)
            for name in names
            # GeoJSON that names many images is an index of tiles.
            if title != "GeoJSON" or files.images.has_stem_of(name)
            for image in _images_in(
                files, name, with_shapes if files.images.has_stem_of(name) else annotated
            )
        )
        if first := next(missed, None):
            cause = f"it looks like {title}, which is not read here, and it annotates {first[1]}."
            leftovers.refuse(
                _pattern_for(files, names),
                cause,
                root / first[0],
                "Convert it to the format of the others.",
            )
        elif is_chosen or any(_names_in(files, name) for name in names[:FILES_TRIED]):
            cause = f"not used: {len(names):,} file(s) like this look like {title}."
            warn(cause, kind="unused file", where=root / names[0])


def _recognize_unclaimed(files: AnnotationFiles) -> Iterator[tuple[str, str]]:
    """Yield each unclaimed annotation file with its format. A sample can clear a large folder."""
    alike = defaultdict(list)
    for name in dict.fromkeys([*files.names, *files.index.others]):
        if not files.index.is_claimed(name):
            alike[os.path.dirname(name), os.path.splitext(name)[1]].append(name)
    for names in alike.values():
        sample = names[:: len(names) // FILES_TRIED + 1]
        titles = {name: recognize(files.root / name) for name in sample}
        if len(formats := set(titles.values())) > 1:
            titles = {name: titles.get(name) or recognize(files.root / name) for name in names}
        else:
            titles = dict.fromkeys(names, *formats)
        yield from ((name, title) for name, title in titles.items() if title)


def _names_in(files: AnnotationFiles, name: str) -> list[str]:
    """Return the names of the root's images that a file is named after, or else mentions."""
    for stem in (stem_of(name), stem_of(name).removeprefix("gt_")):
        if files.images.knows(stem):
            return [stem]
    with (files.root / name).open("rb") as file:
        text = file.read(MOST_BYTES).decode(errors="replace")
    words = dict.fromkeys(word.strip() for word in NAME.findall(text))
    words |= dict.fromkeys(word.split()[0] for word in words if " " in word)
    # A bare number is more likely a coordinate than an image's stem.
    words = {word: None for word in words if re.search("[a-df-zA-Z_]", word)}
    # Label Studio puts eight characters and a dash before an upload's name.
    return [
        known
        for word in words
        for known in (word, word[9:] if word[8:9] == "-" else "")
        if known and files.images.knows(known)
    ]


def _images_in(files: AnnotationFiles, name: str, covered: set[str]) -> Iterable[str]:
    """Yield the names in a file for which no image is among the `covered` ones."""
    return (word for word in _names_in(files, name) if covered.isdisjoint(files.images.named(word)))


def _pattern_for(files: AnnotationFiles, names: list[str]) -> str:
    """Return a value for dataset.leave_out that matches these files, and no claimed one."""
    folder, ending = os.path.dirname(names[0]), os.path.splitext(names[0])[1]
    prefix = f"{folder}/" if folder else ""
    is_shared = any(
        name.startswith(prefix) and name.endswith(ending) and files.index.is_claimed(name)
        for name in files.index.others
    )
    if len(names) == 1 or is_shared or re.search(r"[][*?]", folder):
        return ",".join(names[:FILES_TRIED])
    return f"{prefix}*{ending}"
