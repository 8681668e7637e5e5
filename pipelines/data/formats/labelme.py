"""LabelMe's JSON: a file for each image, with shapes of several kinds."""

import math
from collections import defaultdict
from typing import Any

from pipelines.core import warn
from pipelines.data.formats.base import (
    VOID,
    AnnotatedImage,
    AnnotationFormat,
    Reading,
    Shape,
    around,
    bad,
    faults_at,
    is_set,
    numbers,
)
from pipelines.data.formats.files import AnnotationFiles
from pipelines.data.lookup import stem_of

NO_AREA = ("point", "points", "line", "linestrip")
CIRCLE = [2 * math.pi * at / 64 for at in range(64)]


def find_files(files: AnnotationFiles) -> list[str]:
    return [name for name, each in files.documents.items() if isinstance(each.get("shapes"), list)]


def read(files: AnnotationFiles, names: list[str]) -> Reading:
    found, passed = [], []
    for name in names:
        with faults_at(path := files.root / name):
            document, objects = files.documents[name], defaultdict(list)
            for number, each in enumerate(document["shapes"]):
                if each.get("shape_type") in NO_AREA:
                    passed.append(path)
                else:  # polygons of one group are parts of one object
                    shape, group = _shape(each), each.get("group_id")
                    is_part = group is not None and shape.outline
                    objects[(shape.label, group) if is_part else number].append(shape)
            named = stem_of(name) if files.images.has_stem_of(name) else str(document["imagePath"])
            width, height = numbers([document.get(f"image{k}") or 0 for k in ("Width", "Height")])
            shapes, image = list(map(_joined, objects.values())), files.images.find(named, name)
            found.append(AnnotatedImage(image, str(path), shapes, size=(width, height)))
    if passed:
        cause = f"passed over, here and elsewhere: {len(passed):,} point(s) or line(s)."
        warn(cause, kind="passed over", where=passed[0])
    return Reading(found)


def _shape(given: dict[str, Any]) -> Shape:
    kind, points = given.get("shape_type") or "polygon", numbers(sum(given["points"], []))  # noqa: RUF017
    if not (label := str(given["label"] or "").strip()):
        raise bad("a shape has no label.")
    if kind == "circle":
        (x, y), radius = points[:2], math.dist(points[:2], points[2:])
        points = [
            v for at in CIRCLE for v in (x + radius * math.cos(at), y + radius * math.sin(at))
        ]
    is_crowd = is_set(given.get("difficult")) or label == VOID
    is_outlined = kind not in ("rectangle", "mask") and points[5:]
    return Shape(label, around(points), is_crowd, [points] if is_outlined else None)


def _joined(parts: list[Shape]) -> Shape:
    outline = [polygon for part in parts for polygon in part.outline or ()] or None
    return parts[0]._replace(box=around([v for part in parts for v in part.box]), outline=outline)


FORMAT = AnnotationFormat(
    title="LabelMe's JSON", find_files=find_files, read=read, has_true_sizes=True, paints_boxes=True
)
