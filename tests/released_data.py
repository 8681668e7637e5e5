"""The data of the runs in tests/released that did not train on a built-in sample.

Saved runs know these files by their bytes, so they must not change. They are BMP files, since a
PNG's bytes depend on the version of zlib.
"""

import shutil

import numpy as np

from tests.boxes import text
from tests.making import leaky_table, noise, save


def image(path, seed):
    return save(path, noise(16, 16, 3, seed=seed))


def run_lengths(root):
    rows = ["ImageId,ClassId,EncodedPixels"]
    for number in range(10):
        image(root / f"train_images/{number}.bmp", number)
        rows.append(f"{number}.bmp,{1 + number % 2},{1 + 16 * number} 40")
    text(root / "train.csv", "\n".join(rows))


def polygons(root):
    for number in range(10):
        image(root / f"images/{number}.bmp", number)
        text(root / f"labels/{number}.txt", f"{number % 2} 0.1 0.1 0.9 0.2 0.5 0.{number}5")
    text(root / "classes.txt", "cat\ndog")


def masks_beside_lists(root):
    """0.4.0 ignored these lists, which also leave two images out."""
    for number in range(12):
        image(root / f"images/{number}.bmp", number)
        save(root / f"masks/{number}.bmp", (noise(16, 16, seed=number) > 99).astype(np.uint8))
    text(root / "train.txt", "\n".join(map(str, range(5))))
    text(root / "val.txt", "\n".join(map(str, range(5, 10))))


def boxes_left_out(root):
    """0.4.0 trained on images/c, although data.yaml leaves it out."""
    for number in range(12):
        name = f"{'abc'[number % 3]}/{number}"
        image(root / f"images/{name}.bmp", number)
        text(root / f"labels/{name}.txt", f"{number % 2} 0.5 0.5 0.5 0.75")
    text(root / "data.yaml", "train: images/a\nval: images/b\nnames: [cat, dog]")


def boxes_in_nested_folders(root):
    """0.4.0 took train/test_rig for test."""
    for number in range(12):
        name = f"{('train/line', 'train/test_rig', 'val/line')[number % 3]}/{number}"
        image(root / f"{name}.bmp", number)
        text(root / f"{name}.txt", f"{number % 2} 0.5 0.5 0.5 0.75")


def copies(root):
    """0.4.0 put Roboflow's copies, and identical files, on both sides."""
    for number in range(24):
        name = f"{'ab'[number // 2 % 2]}/IMG_{number // 2}_jpg.rf.{number:032x}.bmp"
        shutil.copy(image(root / name, number), root / f"{name[0]}/copy of {number}.bmp")


def padded_labels(root):
    """0.4.0 called these classes 1 and 2."""
    for number in range(12):
        image(root / f"{number}.bmp", number)
    text(root / "train.txt", "".join(f"{n}.bmp 0{1 + n % 2}\n" for n in range(12)))


def signed_labels(root):
    for number in range(12):
        image(root / f"{number}.bmp", number)
    text(root / "train.csv", "id,label\n" + "".join(f"{n},{n % 3 - 1}\n" for n in range(12)))


def write(name, root):
    """Writes the data of the run called own_NAME, and returns its root."""
    globals().get(name, leaky_table)(root)
    return root
