"""Pascal VOC's XML: a file for each image, with the same stem."""

from xml.etree import ElementTree

from pipelines.data.formats.base import (
    AnnotatedImage,
    AnnotationFormat,
    Reading,
    Shape,
    around,
    bad,
    corners,
    faults_at,
    is_set,
    numbers,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.lookup import stem_of


def find_files(files: AnnotationFiles) -> list[str]:
    """GDAL and scanners keep other XML files beside images."""

    def is_annotation(name: str) -> bool:
        start = (files.root / name).read_bytes()[:4096].replace(b"\0", b"").lower()
        return b"<annotation>" in start or b"<annotation " in start

    names = files.ending_in(".xml")
    found = set(filter(is_annotation, names))
    # One that is empty or damaged must be reported, and not pass for an image with no objects.
    return (
        [name for name in names if name in found or files.images.has_stem_of(name)] if found else []
    )


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    """`filename` is often wrong, so it goes by the stem."""
    found = []
    for name in names:
        with faults_at(path := files.root / name):
            try:
                top = ElementTree.parse(path).getroot()
            except (ElementTree.ParseError, ValueError, LookupError) as error:
                raise bad(f"it is not XML in UTF-8 ({error}).") from error
            if top.tag.lower() != "annotation":
                continue
            is_named_alike = files.images.has_stem_of(name) or files.images.has_stem_of(
                stem_of(name)
            )
            named = stem_of(name) if is_named_alike else _text(top, "filename") or stem_of(name)
            shapes = list(map(_shape, top.iterfind("object")))
            sides = (_text(top, f"size/{side}") for side in ("width", "height"))
            width, height = (int(each) if each.isdecimal() else 0 for each in sides)
            found.append(
                AnnotatedImage(
                    files.images.find(named, name), str(path), shapes, size=(width, height)
                )
            )
    return Reading(found)


def _shape(element: ElementTree.Element) -> Shape:
    """As written: the paper counts pixels from 1, but most tools count from 0."""
    if not (label := _text(element, "name")):
        raise bad("an object has no name.")
    if element.find("bndbox") is None:
        raise bad(f"the object {label} has no bndbox.")
    sides = [_text(element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    box = around(numbers(sides, 4))
    if turn := numbers([_text(element, "attributes/attribute[name='rotation']/value") or 0])[0]:
        box = around(corners(box, turn))
    return Shape(label, box, is_set(_text(element, "difficult")))


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext(path, "").strip()


FORMAT = AnnotationFormat(title="Pascal VOC's XML", find_files=find_files, read=read)
