"""The ids by which a root's COCO files know their images and categories."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.core.errors import collect_errors
from pipelines.data.formats import coco
from pipelines.data.formats.files import AnnotationFiles, AnnotationSettings, parse_value
from pipelines.data.index import FileIndex
from pipelines.data.labels.classes import compute_spelling_key


class CocoIds(NamedTuple):
    """How one COCO file refers to an image and to the classes. Ids keep the type that it gives."""

    file: str
    image_id: coco.CocoId
    stated_size: tuple[float, float]  # the image's width and height, or zeros
    category_ids: dict[int, coco.CocoId]  # by the index of the class


def read_coco_ids(
    root: Path, settings: AnnotationSettings, class_names: Sequence[str]
) -> dict[str, CocoIds]:
    """Return each image's ids, under its example's location. Other formats give an empty dict."""
    if settings.format not in (None, "coco"):
        return {}

    with collect_errors():  # Listing the examples has already reported any problem.
        files = AnnotationFiles(FileIndex(root), settings)
        _, labels_by_file = coco.read_annotations_and_labels(files, coco.find_files(files))

    ids_by_location = {}
    for name, labels in labels_by_file.items():
        document = files.read_json_object(name)
        category_ids = _match_categories(parse_value(document, "categories"), labels, class_names)
        for entry in parse_value(document, "images"):
            size = float(entry.get("width") or 0), float(entry.get("height") or 0)
            location = coco.locate_image(root / name, entry["id"])
            ids_by_location[location] = CocoIds(str(root / name), entry["id"], size, category_ids)
    return ids_by_location


def _match_categories(
    categories: list[dict[str, Any]], labels: dict[str, str], class_names: Sequence[str]
) -> dict[int, coco.CocoId]:
    """Return a file's category id for each class index. `labels` has its class names by id."""
    ids = {coco.normalize_id(category["id"]): category["id"] for category in categories}
    ids_by_name = {label: ids[key] for key, label in labels.items()}
    # With dataset.similar_classes=merge, a class may be spelled differently in this file.
    ids_by_spelling = {compute_spelling_key(name): id for name, id in ids_by_name.items()}
    return {
        index: ids_by_name.get(name, ids_by_spelling.get(compute_spelling_key(name)))
        for index, name in enumerate(class_names)
    }
