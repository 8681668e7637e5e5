"""The reader of CVAT's own XML for images: one file, with an <image> for each image."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree.ElementTree import Element

from pipelines.core import warn
from pipelines.core.names import find_split_in_name
from pipelines.data.formats.base import (
    IGNORE_LABEL,
    MIN_POLYGON_VALUES,
    AnnotatedImage,
    AnnotationFormat,
    ReadResult,
    Shape,
    compute_bounding_box,
    compute_corners,
    compute_ellipse,
    join_parts,
    make_annotation_error,
    parse_image_dimension,
    parse_numbers,
    record_parsing_errors,
)
from pipelines.data.formats.files import AnnotationFiles, parse_xml
from pipelines.data.leftovers import BY_LEAVE_OUT
from pipelines.data.splits.folders import detect_file_split
from pipelines.io import brushes, outlines

REGION_TYPES = ("box", "polygon", "ellipse", "mask")
PRELABELS_FILE = "predictions.cvat.xml"
TAG_CONTROL = "tag"  # CVAT has only one list of labels for a whole image.


def find_files(files: AnnotationFiles) -> list[str]:
    """Return the XML files whose top element is <annotations>, and that list images or tracks."""

    def is_cvat_file(name: str) -> bool:
        """Return whether the start of an XML file is that of a CVAT export."""
        head = files.read_head(name)
        marks = (b"<version>", b"<meta", b"<image ", b"<track ")
        return b"<annotations>" in head and any(mark in head for mark in marks)

    return list(filter(is_cvat_file, files.filter_by_ending(".xml")))


def read(files: AnnotationFiles, names: list[str]) -> ReadResult:
    """Read the boxes, polygons, ellipses and masks of CVAT files, with their declared classes."""
    documents = {name: parse_xml(files.root / name) for name in names}
    classes = [name for document in documents.values() for name in _list_shape_classes(document)]
    return ReadResult(_read_images(files, documents, _add_shapes), list(dict.fromkeys(classes)))


def _list_shape_classes(document: Element) -> list[str]:
    """Return a file's declared labels, except for those that are only for tags or other shapes."""
    used_by_regions: set[str] = set()
    used_otherwise: set[str] = set()
    for element in document.iterfind("image/*"):
        used = used_by_regions if element.tag in REGION_TYPES else used_otherwise
        used.add(element.get("label", "").strip())
    names = [
        (label.findtext("name") or "").strip()
        for label in document.iterfind("meta/*/labels/label")
        if (label.findtext("type") or "any") in ("any", "rectangle", *REGION_TYPES)
    ]
    return [name for name in names if name and name not in used_otherwise - used_by_regions]


def read_labels(files: AnnotationFiles, names: list[str]) -> Iterator[AnnotatedImage]:
    """Read the tags of CVAT files, which label whole images."""
    return _read_images(files, {name: parse_xml(files.root / name) for name in names}, _add_tags)


def _read_images(
    files: AnnotationFiles,
    documents: dict[str, Element],
    add_annotation: Callable[[AnnotationFiles, Element, AnnotatedImage], None],
) -> Iterator[AnnotatedImage]:
    """Yield the images of the files, each with its split and with what `add_annotation` reads."""
    for name, document in documents.items():
        if name.endswith(PRELABELS_FILE):
            cause = "these are a model's pre-labels. To learn corrected ones, export CVAT's task."
            warn(cause, kind="unlabelled", where=files.root / name)
        if document.find("track") is not None:
            cause = "it has tracks, as CVAT for video 1.1 does."
            remedy = "Export it as CVAT for images 1.1."
            files.leftovers.reject_unread("track", cause, files.root / name, remedy)

        for element in document.iterfind("image"):
            where = f"{files.root / name}, image {element.get('id')}"
            subset = element.get("subset", "")
            # A project's export has its images in images/SUBSET/.
            image_name = f"{subset}/{element.get('name', '')}".removeprefix("/")
            if (files.root / name).with_name("images").joinpath(image_name).is_file():
                image_name = f"images/{image_name}"
            image = files.find_image(image_name, name, where)
            image.split = find_split_in_name(subset) or detect_file_split(name)
            width, height = (element.get(key, "") for key in ("width", "height"))
            image.size = parse_image_dimension(width), parse_image_dimension(height)
            with record_parsing_errors(image, where):
                add_annotation(files, element, image)
            yield image


def _add_tags(files: AnnotationFiles, element: Element, image: AnnotatedImage) -> None:
    """Give an image the labels of its <tag> elements."""
    for child in element:
        if child.tag == "tag":
            image.labels.setdefault(TAG_CONTROL, []).append(_get_label(child))
        else:
            files.leftovers.count_left_out("shape(s)", "because they label no image", image.where)


def _add_shapes(files: AnnotationFiles, element: Element, image: AnnotatedImage) -> None:
    """Give an image a shape for each object, and report the elements that are not regions."""
    parts_by_object: dict[object, list[Shape]] = defaultdict(list)
    layers = {}
    for position, child in enumerate(element):
        if child.tag == "tag":
            files.leftovers.count_left_out("tag(s)", "because they have no shape", image.where)
        elif files.leftovers.is_left_out(child.tag):
            what = f"shape(s) of the type {child.tag}"
            files.leftovers.count_left_out(what, BY_LEAVE_OUT, image.where)
        elif child.tag in REGION_TYPES:
            shape = _read_region(files, child, image)
            # The outlines of one group that share a label are parts of one object.
            group = child.get("group_id", "0")
            key = (shape.label, group) if group != "0" and child.tag != "box" else position
            parts_by_object[key].append(shape)
            layers[key] = int(child.get("z_order", 0))
        else:
            cause = f"it has a shape of the type {child.tag}, which is not a box or a region."
            files.leftovers.reject_unread(child.tag, cause, image.where, "Draw it as a polygon.")

    image.shapes = [join_parts(parts) for parts in parts_by_object.values()]
    if files.outline_use == "classes" and len(set(layers.values())) > 1 and all(image.size):
        image.shapes = _hide_covered_pixels(files, image, list(layers.values()))


def _read_region(files: AnnotationFiles, element: Element, image: AnnotatedImage) -> Shape:
    """Convert a <box>, <polygon>, <ellipse> or <mask> to a `Shape`."""

    def read_numbers(*keys: str) -> list[float]:
        """Return these attributes of the element as numbers."""
        return parse_numbers([element.attrib[key] for key in keys])

    label = _get_label(element)
    [degrees] = parse_numbers([element.get("rotation", 0)])
    outline: Any = None
    if element.tag == "box":
        points = read_numbers("xtl", "ytl", "xbr", "ybr")
        if degrees:
            points = compute_corners(compute_bounding_box(points), degrees)
    elif element.tag == "mask":
        left, top, width, height = map(int, read_numbers("left", "top", "width", "height"))
        points = [left, top, left + width, top + height]
        if files.needs_outlines:
            files.require_mask_size(width, height)
            lengths = list(map(int, element.attrib["rle"].split(",")))
            patch = brushes.expand_runs(lengths, height, width)
            outline = outlines.to_run_lengths(patch, top, left, *map(int, image.size[::-1]))
    else:
        if element.tag == "ellipse":
            x, y, rx, ry = read_numbers("cx", "cy", "rx", "ry")
            points = compute_ellipse(x, y, rx, ry, degrees)
        else:
            points = parse_numbers(element.attrib["points"].replace(";", ",").split(","))
        outline = [points] if len(points) >= MIN_POLYGON_VALUES else None
    return Shape(label, compute_bounding_box(points), label == IGNORE_LABEL, outline)


def _hide_covered_pixels(
    files: AnnotationFiles, image: AnnotatedImage, layers: list[int]
) -> list[Shape]:
    """Return an image's shapes without the pixels that a shape with a higher z_order covers."""
    width, height = map(int, image.size)
    files.require_mask_size(width, height)
    shapes = []
    for shape, layer in zip(image.shapes, layers, strict=True):
        covers = [
            other.outline
            for other, other_layer in zip(image.shapes, layers, strict=True)
            if other_layer > layer and other.outline
        ]
        if shape.outline and covers:
            shape = shape._replace(outline=outlines.subtract(shape.outline, covers, height, width))
        shapes.append(shape)
    return shapes


def _get_label(element: Element) -> str:
    """Return an element's label, or raise a `DataError` if it has none."""
    label = element.get("label", "").strip()
    if not label:
        raise make_annotation_error(f"a <{element.tag}> has no label.")
    return label


FORMAT = AnnotationFormat(
    title="CVAT's XML",
    find_files=find_files,
    read=read,
    read_labels=read_labels,
    settings=("stated_size",),
    lists_empty_images=True,
    has_true_sizes=True,
)
