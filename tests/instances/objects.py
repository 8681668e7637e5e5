"""Helpers that write objects' masks with other libraries, and that read back what was loaded."""

import contextlib
import json

import numpy as np
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.ndimage import find_objects

from tests.boxes import text


def rectangle(x0, y0, x1, y1, size=(40, 80)):
    mask = np.zeros(size, bool)
    mask[y0:y1, x0:x1] = True
    return mask


def disc(x, y, radius, size):
    ys, xs = np.indices(size)
    return np.hypot(xs + 0.5 - x, ys + 0.5 - y) < radius


def numbered(masks):
    return sum((mask * number for number, mask in enumerate(masks, 1)), 0 * masks[0])


def encode(mask):
    rle = coco.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": rle["counts"].decode()}


def add_to_coco(folder, name, objects, size=None, crowds=()):
    """Add an image with these classes and masks to the folder's COCO file."""
    path = folder / "annotations.json"
    empty = {"info": {}, "images": [], "annotations": [], "categories": []}
    document = json.loads(path.read_text()) if path.exists() else empty
    image_id = len(document["images"]) + 1
    for position, (label, mask) in enumerate(objects):
        size = mask.shape
        if label not in [category["name"] for category in document["categories"]]:
            document["categories"].append({"id": len(document["categories"]) + 1, "name": label})
        [category] = [item["id"] for item in document["categories"] if item["name"] == label]
        entry = {"id": len(document["annotations"]) + 1, "image_id": image_id}
        entry |= {"category_id": category, "segmentation": encode(mask), "area": int(mask.sum())}
        entry |= {"bbox": coco.toBbox(encode(mask)).tolist(), "iscrowd": int(position in crowds)}
        document["annotations"].append(entry)
    image = {"id": image_id, "file_name": name, "height": size[0], "width": size[1]}
    document["images"].append(image)
    return text(path, document)


def score_by_pycocotools(truth_file, results):
    """Return mask AP, with room for any number of objects."""
    with contextlib.redirect_stdout(None):
        truth = COCO(truth_file)
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(results), "segm")
        evaluation.params.maxDets = [1, 10, 100_000]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, -1]
    precision = precision[..., (precision >= 0).all(axis=(0, 1))]
    return {"mask_map": precision.mean(), "mask_map50": precision[0].mean()}


def read_objects(pipe, path):
    """Return the class and the whole mask of each of an image's objects. A crowd has no class."""
    data = pipe.data
    [row] = np.flatnonzero(data.table.columns["path"] == path)
    example = data.load(row)
    size = tuple(example["original_size"])
    patches = data.table.annotations.read_outlines(row, size).iterate_patches()
    objects = []
    for label, (window, patch) in zip(example["box_labels"], patches, strict=False):
        mask = np.zeros(size, bool)
        mask[window] = patch
        objects.append((pipe.schema.output_names[label] if label >= 0 else None, mask))
    return objects


def assert_same_objects(found, expected):
    def to_key(objects):
        return sorted((str(label), encode(mask)["counts"]) for label, mask in objects)

    assert to_key(found) == to_key(expected)


def vote(numbers, labels=None, class_count=1):
    """Return the maps of a perfect network, for [height, width] object numbers."""
    ys, xs = np.indices(numbers.shape) + 0.5
    sides = np.ones((*numbers.shape, 4), np.float32)
    probabilities = np.full((*numbers.shape, class_count), 0.01, np.float32)
    for index, window in enumerate(find_objects(numbers)):
        if window:
            mask = numbers == index + 1
            x, y, (rows, columns) = xs[mask], ys[mask], window
            edges = x - columns.start, y - rows.start, columns.stop - x, rows.stop - y
            sides[mask] = np.column_stack(edges)
            probabilities[mask, labels[index] if labels else 0] = 0.99
    foreground = (numbers > 0).astype(np.float32)[..., None]
    maps = {"foreground": foreground, "quality": 0.9 * foreground, "sides": sides}
    return maps | {"class_probabilities": probabilities}
