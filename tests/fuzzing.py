"""A fuzzer that loads damaged files of every text format, with limits on time and memory.

    ./dev python -m tests.fuzzing FOLDER ROUNDS [FIRST_SEED]

Each input must load, or raise a `UserError`. The fuzzer prints the inputs that do neither.
"""

import base64
import io
import json
import logging
import random
import re
import resource
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from pipelines.config.composing import compose
from pipelines.core import UserError
from pipelines.runs.experiment import Experiment

# These limits catch a hang or runaway memory. A correct parser needs a hundredth of them.
CPU_SECONDS, EXTRA_BYTES = 10, 2 << 30
REPEATED_BYTES = 100_000
ODD_VALUES = [
    *(b"", b"-1", b"0", b"1e999", b"1e300", b"nan", b"NaN", b"9" * 30, b"9" * 5000, b"4000000000"),
    *(b"null", b"true", b"[]", b"{}", b"[[]]", b'""', b'"a"', b"\xff", b"\0", b"\xc2\xb2", b"*a"),
    *(b" ", b",", b"\n", b"#", b'"', b"'", b"\\", b"[", b"(", b"/", b"..", b"%00"),
]


def png(pixels):
    Image.fromarray(np.uint8(pixels)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def cases():
    """Return each case's overrides and its valid files. The first file is the one to damage."""
    polygon = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4], "iscrowd": 0}
    polygon |= {"segmentation": [[1, 1, 5, 1, 5, 5]], "attributes": {"rotation": 10}}
    runs = [{"size": [8, 8], "counts": counts} for counts in ([9, 3, 52], "93d1")]
    coco = json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 8}],
            "categories": [{"id": 1, "name": "cat"}],
            "annotations": [
                polygon,
                *({"image_id": 1, "category_id": 1, "segmentation": k} for k in runs),
            ],
        }
    )
    painted = {"shape_type": "mask", "mask": base64.b64encode(png(np.eye(3))).decode()}
    shapes = [{"shape_type": "circle"}, {"shape_type": "rectangle", "group_id": 1}, painted]
    shapes = [shape | {"label": "cat", "points": [[2, 2], [4, 4]]} for shape in shapes]
    labelme = json.dumps(
        {"shapes": shapes, "imagePath": "a.png", "imageWidth": 8, "imageHeight": 8}
    )
    voc = "<annotation><size><width>8</width><height>8</height></size><object><name>cat</name>"
    voc += "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object>"
    yolo = {"a.txt": "0 0.5 0.5 0.5 0.5\n1 0.1 0.1 0.9 0.1 0.9 0.9\n"}
    mask = {"a_mask.png": png(np.eye(8)), "b_mask.png": png(np.eye(8))}
    boxes, masks, table = (f"dataset=image_{name}" for name in ("boxes", "masks", "table"))
    return [
        (boxes, {"a.json": coco}),
        (masks, {"a.json": coco}),
        (f"{masks} dataset.unannotated=skip", {"a.json": labelme}),
        (f"{boxes} dataset.unannotated=skip", {"a.xml": voc + "</annotation>"}),
        (boxes, yolo),
        (masks, yolo),
        (boxes, {"data.yaml": "train: [./, train.txt]\nnames: {0: &a cat, 1: dog}\n"} | yolo),
        (boxes, {"train.txt": "a.png\n./b\n"} | yolo),
        (boxes, {"other.txt": "1 2 3 4 5 6 7 8 boat 0\n1,2,3,4,5,6,7,8,a.png\n"} | yolo),
        (boxes, {"t.csv": "file,x1,y1,x2,y2,width,label\na.png,1,1,5,5,8,cat\nb.png,,,,,8,\n"}),
        (boxes, {"t.csv": 'file,bbox,label\na.png,"[4, 4, 2, 2]",cat\nb.png,[],\n'}),
        (masks, {"t.csv": "ImageId,ClassId,EncodedPixels\na.png,1,1 3 10 5\nb.png,2,\n"}),
        (masks, {"classes.txt": "id name\n0 sky\n1 road\n"} | mask),
        (masks, {"classes.txt": "name,r,g,b\nsky, 0, 0, 0\nroad:1,1,1::\n"} | mask),
        ("dataset=image_list", {"train.txt": '# A list\npath label\n"a.png" 1\nb.png 2 # c\n'}),
        ("dataset=landmarks", {"train.txt": "a.png 0.1 0.2 0.5 0.5\nb.png,0.1,0.2,-1,-1\n"}),
        ("dataset=edof_pairs", {"train_pair.lst": "a.png b.png\nb.png a.png\n"}),
        (table, {"train.csv": "id,label,split\na,cat,train\nb,1.0,val\n"}),
        (f"{table} task=regress", {"train.csv": 'id;value\na;1,5\nb;"2,25"\n'}),
        (f"{table} task=multilabel", {"train.csv": "id,tags\na,\"['x', 'y']\"\nb,x|z\n"}),
        (f"{table} task=multilabel", {"train.csv": 'id,tags\na,"[0, 1.0]"\nb,1 0\n'}),
        (table, {"train.jsonl": '{"file": "a.png", "label": 1}\n{"file": "b.png", "label": 2}\n'}),
        ("dataset=image_folder", {"c.pgm": b"P5 # a\n2 2\n65535\n12345678"}),
    ]


def damage(content, generator):
    """Replace a word, repeat a short piece very often, or cut a piece out."""
    words = [match.span() for match in re.finditer(rb"[\w.]+|[^\w.]", content)] or [(0, 0)]
    start, stop = generator.choice(words)
    odd, choice = generator.choice(ODD_VALUES), generator.random()
    if choice < 0.45:
        return content[:start] + odd + content[stop:]
    piece = content[start : start + generator.randint(1, 4)] or b" "
    if choice < 0.9:
        piece = piece if choice < 0.75 else odd[:4] or b"1"
        return content[:start] + piece * (REPEATED_BYTES // len(piece)) + b"x" + content[stop:]
    return content[:start] + content[generator.randint(start, len(content)) :]


def load_all(experiment):
    data = experiment.load_data()
    for row in range(len(data.table)):
        data.load(row)


def cap_resources():
    def give_up(*_):
        raise KeyboardInterrupt  # No parser catches this as if it were bad input.

    signal.signal(signal.SIGVTALRM, give_up)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + EXTRA_BYTES,) * 2)


def main(folder, rounds, first_seed=0):
    logging.disable()
    prepared, failures = [], 0
    for number, (overrides, files) in enumerate(cases()):
        (root := folder / str(number)).mkdir(parents=True, exist_ok=True)
        files = files | {"a.png": png(np.eye(8) * 9), "b.png": png(np.eye(8) * 99)}
        files = {
            name: text.encode() if isinstance(text, str) else text for name, text in files.items()
        }
        for name, content in files.items():
            (root / name).write_bytes(content)
        words = [*overrides.split(), f"dataset.root={root}", "dataset.val_fraction=0"]
        experiment, name = Experiment(compose(words)), next(iter(files))
        if name != "other.txt" and name != "c.pgm":
            load_all(experiment)  # The seed itself is valid, so that damage reaches deep.
        prepared.append((experiment, root / name, files[name]))
    cap_resources()
    for seed in range(first_seed, first_seed + rounds):
        generator = random.Random(seed)
        experiment, path, content = prepared[seed % len(prepared)]
        content = damage(content, generator)
        path.write_bytes(
            damage(content, generator) if len(content) < 999 and seed % 3 == 0 else content
        )
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            with suppress(UserError):
                load_all(experiment)
        except (Exception, KeyboardInterrupt) as error:
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if "pipelines" in f.filename
            ]
            place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"
            print(f"{place} {repr(error)[:100]} seed {seed}: {path.read_bytes()[:100]}", flush=True)
            failures += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(Path(sys.argv[1]), *map(int, sys.argv[2:]))))
