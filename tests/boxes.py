"""Test helpers that write one set of boxes in each annotation tool's format."""

import contextlib
import json

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.making import noise, save

CLASSES = ["cat", "dog"]
# Each image's split, width and height, and its boxes in pixels.
TRUTH = {
    "a": ("train", 64, 32, [("cat", 0, 4, 20, 30), ("dog", 30, 2, 64, 12)]),
    "b": ("train", 64, 32, []),
    "c 1": ("train", 32, 32, [("dog", 8, 8, 16, 24)]),
    "é": ("val", 128, 64, [("cat", 40, 10, 100, 50), ("cat", 2, 2, 30, 20), ("dog", 0, 40, 8, 64)]),
}


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def images(root, pattern):
    for seed, (name, (split, width, height, _)) in enumerate(TRUTH.items()):
        save(root / pattern.format(split=split, name=name), noise(height, width, 3, seed=seed))


def coco(root):
    """Write COCO files as Roboflow does: ids start at 0, with an unused duplicate category."""
    images(root, "{split}/{name}.png")
    for split in ("train", "val"):
        own = [(name, *rest) for name, (at, *rest) in TRUTH.items() if at == split]
        boxes = [(at, *box) for at, each in enumerate(own) for box in each[3]]
        content = {
            "categories": [{"id": 3 * at, "name": k} for at, k in enumerate(["dog", *CLASSES])],
            "images": [
                {"id": str(at), "file_name": f"{name}.png", "width": width, "height": height}
                for at, (name, width, height, _) in enumerate(own)
            ],
            "annotations": [
                {
                    "image_id": at,
                    "category_id": 3 + 3 * CLASSES.index(name),
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                }
                for at, name, x0, y0, x1, y1 in boxes
            ],
        }
        text(root / split / "_annotations.coco.json", content)
    return root


def yolo(root):
    images(root, "images/{split}/{name}.png")
    paths = "path: C:\\pets\ntrain: C:\\pets\\images\\train\nval: ../images/val\n"
    text(root / "data.yaml", paths + "names: {0: cat, 1: dog}")
    for name, (split, width, height, boxes) in TRUTH.items():
        lines = [
            f"{CLASSES.index(k)} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} "
            f"{(x1 - x0) / width} {(y1 - y0) / height}\r\n"
            for k, x0, y0, x1, y1 in boxes
        ]
        if lines:
            text(root / f"labels/{split}/{name}.txt", "\ufeff" + "".join(lines))
    return root


def xml(boxes, difficult=()):
    objects = (
        f"<object><name>{name}</name><difficult>{int(at in difficult)}</difficult><bndbox>"
        f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}.0</xmax><ymax>{y1}</ymax></bndbox>"
        "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part></object>"
        for at, (name, x0, y0, x1, y1) in enumerate(boxes)
    )
    wrong = "<filename>other.jpg</filename><size><width>0</width><height>0</height></size>"
    return f"<annotation>{wrong}{''.join(objects)}</annotation>"


def voc(root):
    images(root, "JPEGImages/{name}.png")
    for name, (*_, boxes) in TRUTH.items():
        text(root / f"Annotations/{name}.xml", xml(boxes))
    for split in ("train", "val"):
        names = [name for name, each in TRUTH.items() if each[0] == split]
        text(root / f"ImageSets/Main/{split}.txt", "\n".join(names))
    return root


def voc_beside(root):
    images(root, "{split}/{name}.png")
    for name, (split, *_, boxes) in TRUTH.items():
        text(root / f"{split}/{name}.xml", xml(boxes))
    return root


def labelme(root):
    """Write LabelMe files in which each rectangle was dragged from its top right corner."""
    images(root, "{split}/{name}.png")
    for name, (split, width, height, boxes) in TRUTH.items():
        shapes = [
            {"label": k, "shape_type": "rectangle", "points": [[x1, y0], [x0, y1]]}
            for k, x0, y0, x1, y1 in boxes
        ]
        about = {"imagePath": f"..\\old\\{name}.png", "imageWidth": width, "imageHeight": height}
        text(root / f"{split}/{name}.json", {"shapes": shapes} | about)
    return root


def table(root, columns="xmin,ymin,xmax,ymax", cells=lambda *box: ",".join(map(str, box))):
    images(root, "images/{name}.png")
    rows = [f"filename,width,height,class,split,{columns}"]
    for name, (split, width, height, boxes) in TRUTH.items():
        start = f"{name}.png,{width},{height}"
        rows += [f"{start},{k},{split},{cells(*box)}" for k, *box in boxes]
        rows += [f"{start},,{split},{',' * columns.count(',')}"] * (not boxes)
    text(root / "boxes.csv", "\n".join(rows))
    return root


FORMATS = [coco, yolo, voc, voc_beside, labelme, table]


def by_pycocotools(true, found):
    """Return pycocotools' mAP. Each row is: image index, box, label, and crowd flag or score."""

    def listed(rows, last):
        return [
            {"id": at, "image_id": int(image), "category_id": int(label), last: value}
            | {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
            for at, (image, x0, y0, x1, y1, label, value) in enumerate(np.array(rows).tolist(), 1)
        ]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": at} for at in {int(row[0]) for row in [*true, *found]}],
        "categories": [{"id": at} for at in {int(row[5]) for row in [*true, *found]}],
        "annotations": listed(true, "iscrowd"),
    }
    with contextlib.redirect_stdout(None):
        truth.createIndex()
        scored = COCOeval(truth, truth.loadRes(listed(found, "score")), "bbox")
        scored.evaluate()
        scored.accumulate()
        scored.summarize()
    return {"map": scored.stats[0], "map50": scored.stats[1]}
