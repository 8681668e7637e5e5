"""Helpers that write exports as Label Studio and CVAT do, and that read what a dataset loaded."""

from xml.sax.saxutils import quoteattr

import numpy as np

from tests.boxes import text
from tests.making import noise, save

WIDTH, HEIGHT = 80, 40
WHOLE = ("dataset.val_fraction=0", "aug=none")


def photos(root, *names):
    """Write an image for each name. Its pixels depend on the root's name too."""
    for name in names:
        save(root / name, noise(HEIGHT, WIDTH, 3, seed=list(f"{root.name}{name}".encode())))
    return root


def region(kind, label, **value):
    size = {"original_width": WIDTH, "original_height": HEIGHT, "image_rotation": 0}
    link = {"id": str(value), "from_name": "label", "to_name": "image"}
    return {**size, **link, "type": kind, "value": {**value, kind: [label]}}


def rectangle(label, x=25, y=50, width=50, height=25, rotation=0):
    return region("rectanglelabels", label, x=x, y=y, width=width, height=height, rotation=rotation)


def choices(*labels, control="choice"):
    link = {"id": control, "from_name": control, "to_name": "image"}
    return {**link, "type": "choices", "value": {"choices": list(labels)}}


def annotation(*results, by=1, **others):
    time = f"2026-03-0{by}T10:00:00Z"
    defaults = {"was_cancelled": False, "ground_truth": False, "updated_at": time}
    return {"id": by, "completed_by": by, "result": list(results), **defaults, **others}


def task(address, *annotations, **others):
    if "/" not in address:
        address = f"/data/local-files/?d=pool/{address}"
    return {
        "annotations": list(annotations),
        "predictions": [],
        "data": {"image": address},
    } | others


def label_studio(root, *tasks, name="project-1-at-2026-03-09-10-00-1a2b3c4d.json"):
    text(root / name, [{"id": number} | entry for number, entry in enumerate(tasks, 1)])
    return root


def cvat(root, images, labels=(), name="annotations.xml", attributes=""):
    """`images` has the XML of each image's shapes by its name."""
    declared = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in labels)
    elements = "".join(
        f'<image id="{number}" name={quoteattr(image)} width="{WIDTH}" height="{HEIGHT}" '
        f"{attributes}>{shapes}</image>"
        for number, (image, shapes) in enumerate(images.items())
    )
    meta = f"<version>1.1</version><meta><job><labels>{declared}</labels></job></meta>"
    text(root / name, f'<?xml version="1.0"?>\n<annotations>{meta}{elements}</annotations>')
    return root


def boxes_by_path(pipe):
    """Return each image's boxes, as sorted tuples of a class and its corners in whole pixels."""
    data, names = pipe.data, pipe.schema.output_names
    boxes = {}
    for row, path in enumerate(data.table.columns["path"]):
        example = data.load(row)
        corners = example["boxes"] * np.tile(example["original_size"][::-1], 2)
        rows = zip(example["box_labels"], corners.round().astype(int).tolist(), strict=True)
        boxes[path] = sorted((names[label], *box) for label, box in rows if label >= 0)
    return boxes


def masks_by_path(pipe):
    """Return each image's mask as an array of class names."""
    data, names = pipe.data, np.array(pipe.schema.output_names)
    paths = enumerate(data.table.columns["path"])
    return {path: names[data.load(row)["mask"][..., 0]] for row, path in paths}


def labels_by_path(pipe):
    """Return each image's class, or its list of tags."""
    columns, names = pipe.data.table.columns, np.array(pipe.schema.output_names)
    labels = columns["label"] if "label" in columns else columns["tags"] > 0
    return {path: names[row].tolist() for path, row in zip(columns["path"], labels, strict=True)}
