"""Helpers that make small test data in each format, without the package's own writers."""

import io

import numpy as np
import tensorflow as tf
import tifffile
from PIL import Image

from pipelines import FieldSpec, Schema


def noise(*shape, seed=0):
    """Return random uint8 pixels of this shape."""
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def smooth(height, width, seed=0):
    """Return a random RGB image whose colours change smoothly."""
    return np.asarray(Image.fromarray(noise(4, 4, 3, seed=seed)).resize((width, height)))


def encoded(pixels, image_format="PNG", **options):
    """Return the bytes of an image file with these pixels."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


def save(path, pixels, **options):
    """Write an image file, creating its folder, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def save_apart(path, pixels, **options):
    """Write an image file with its path appended, so that equal images are not duplicate files."""
    with save(path, pixels, **options).open("ab") as file:
        file.write(bytes(path))
    return path


def cifar(root, train=40, test=13, classes=4):
    """Write CIFAR's binary files. Each class has its own brightness, so that it can be learned."""
    root.mkdir(parents=True, exist_ok=True)
    for seed, (name, count) in enumerate((("data_batch_1.bin", train), ("test_batch.bin", test))):
        labels = np.arange(count, dtype=np.uint8)[:, None] % classes
        pixels = noise(count, 3072, seed=seed) // 4 + labels * (180 // classes)
        (root / name).write_bytes(np.hstack([labels, pixels]).tobytes())
    (root / "batches.meta.txt").write_text("".join(f"kind {i}\n" for i in range(classes)))
    return root


def image_list(root, count=12, classes=3):
    """Write images of varied sizes, with train.txt and val.txt that each list `count` of them."""
    lines = []
    for i in range(2 * count):
        save(root / f"{i}.png", smooth(20 + i % 5, 24 - i % 3, seed=i))
        lines.append(f"{i}.png {i % classes}\n")
    (root / "train.txt").write_text("".join(lines[:count]))
    (root / "val.txt").write_text("".join(lines[count:]))
    return root


def schema(kinds, size, channels=3, normalization="signed", **others):
    """Return a `Schema` whose fields have these kinds, by name."""
    specs = {k: FieldSpec(kind).with_defaults(channels, normalization) for k, kind in kinds.items()}
    return Schema(fields=specs, size=size, **others)


def example(**features):
    """Return a serialized tf.train.Example. A `__` in a name becomes a slash."""

    def feature(value):
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        if isinstance(value, int):
            return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
        return tf.train.Feature(float_list=tf.train.FloatList(value=value))

    named = {name.replace("__", "/"): feature(value) for name, value in features.items()}
    return tf.train.Example(features=tf.train.Features(feature=named)).SerializeToString()


def tfrecords(path, records, compression=""):
    """Write serialized records to a TFRecord file, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def leaky_table(root):
    """Write a table with repeated rows, and with patient ids in two spellings, plus two lists.

    Do not change these bytes: the saved runs in the tests were trained on them.
    """
    rows = []
    for number in range(40):
        save(root / f"{number}.bmp", noise(8, 8, 3, seed=number))
        patient = f"{number // 4}{'.0' * (number % 4 > 1)}"
        rows += [f"{number}.bmp,{'ab'[number % 2]},{patient}\n"] * (3 if number < 12 else 1)
    (root / "train.csv").write_text("image,label,patient\n" + "".join(rows))
    (root / "train.txt").write_text("".join(f"{n}.bmp {n % 2}\n" for n in range(30)))
    (root / "valid.txt").write_text("".join(f"{n}.bmp {n % 2}\n" for n in range(30, 40)))
    return root


def spots(root, count=60, side=32, seed=0):
    """Write images of a red or blue square on grey noise. Return each one's class, top and left."""
    random, found = np.random.default_rng(seed), {}
    for number in range(count):
        pixels = noise(side, side, 1, seed=seed + number).repeat(3, 2) // 4 + 96
        (top, left), name = random.integers(0, side * 3 // 4, 2), ("blue", "red")[number % 2]
        pixels[top : top + side // 4, left : left + side // 4] = np.eye(3)[-(name == "blue")] * 255
        save(root / name / f"{number}.png", pixels)
        found[f"{name}/{number}.png"] = name, top, left
    return found


def competition(root, count=90):
    """Write a competition's train.csv and image folders, and return the test images' true rows.

    Each image is bright in some of its channels. Its tags, class and number follow from that.
    """
    colours, lines = np.array(["red", "green", "blue"]), ["id,tags,kind,level"]
    for number in range(count + 12):
        has = np.array([(number % 7 + 1) >> bit & 1 for bit in range(3)], bool)
        folder = "train_images" if number < count else "test_images"
        save(
            root / folder / f"{number:04d}.png",
            noise(16, 16, 3, seed=number) // 2 + 99 * has.astype("u1"),
        )
        lines.append(f"{number:04d},{'|'.join(colours[has])},{colours[has][0]},{has.sum()}")
    (root / "train.csv").write_text("\n".join(lines[: count + 1]))
    return [line.split(",") for line in lines[count + 1 :]]


def cube(*shape, dtype="uint16", seed=0):
    """Return a random raster in which neighbouring bands have different ranges."""
    random = np.random.default_rng(seed)
    top = 15 if np.dtype(dtype).itemsize == 1 else 900
    values = random.uniform(1, top, shape) * (1 + np.arange(shape[-1]) % 7)
    return (values - 2 * top * (np.dtype(dtype).kind != "u")).astype(dtype)


def tiff(path, pixels, nodata=None, **options):
    """Write a TIFF file, with GDAL's nodata tag if `nodata` is given, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = {"photometric": "minisblack"}
    usual |= {"planarconfig": "contig"} if pixels.ndim == 3 and pixels.shape[2] > 1 else {}
    tags = [*options.pop("extratags", ()), *[(42113, "s", 0, str(nodata))] * (nodata is not None)]
    tifffile.imwrite(path, pixels.squeeze(), extratags=tags, **usual | options)
    return path
