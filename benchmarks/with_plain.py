"""tf.data as its guide has it: shuffle, a parallel map over examples, batch, prefetch."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from contender import BATCH, CIFAR_BATCH, cifar_arrays, listed_images

from pipelines.datasets.landmarks import IBUG_MIRROR_MAP


def batches(examples: tf.data.Dataset, work: Callable, size: int = BATCH) -> Iterator:
    mapped = examples.shuffle(10_000).repeat().map(work, tf.data.AUTOTUNE, deterministic=False)
    return (batch[0] for batch in mapped.batch(size, drop_remainder=True).prefetch(2))


def read_jpeg(path: tf.Tensor) -> tf.Tensor:
    """With the pixels that all the others give. The default DCT is quicker, and less exact."""
    return tf.io.decode_jpeg(tf.io.read_file(path), 3, dct_method="INTEGER_ACCURATE")


def cifar_standard(root: Path) -> Iterator:
    def work(image: tf.Tensor, label: tf.Tensor) -> tuple:
        image = tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), (32, 32, 3))
        return tf.cast(tf.image.random_flip_left_right(image), tf.float32) / 127.5 - 1, label

    return batches(tf.data.Dataset.from_tensor_slices(cifar_arrays(root)), work, CIFAR_BATCH)


def image_list(root: Path) -> Iterator:
    def work(path: tf.Tensor, label: tf.Tensor) -> tuple:
        image = tf.image.resize(read_jpeg(path), (256, 256))
        image = tf.image.random_brightness(tf.image.random_crop(image, (224, 224, 3)), 63)
        return tf.image.per_image_standardization(tf.image.random_contrast(image, 0.2, 1.8)), label

    return batches(tf.data.Dataset.from_tensor_slices(listed_images(root)), work)


def only(steps: Callable, root: Path) -> Iterator:
    """Part of the work, with one pixel kept, to show what decoding and resizing cost."""

    def work(path: tf.Tensor, label: tf.Tensor) -> tuple:
        return tf.cast(steps(read_jpeg(path))[0, 0], tf.float32), label

    return batches(tf.data.Dataset.from_tensor_slices(listed_images(root)), work)


image_list_decode_only = partial(only, tf.identity)
image_list_decode_and_resize_only = partial(only, partial(tf.image.resize, size=(256, 256)))


def fonts(root: Path) -> Iterator:
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/style_label": tf.io.FixedLenFeature([], tf.int64),
    }

    def work(record: tf.Tensor) -> tuple:
        example = tf.io.parse_single_example(record, features)
        panels = tf.stack(tf.split(tf.io.decode_png(example["image/encoded"], 1), 3, axis=1))
        panels = tf.image.random_crop(tf.image.resize(panels, (286, 286), "area"), (3, 256, 256, 1))
        return *tf.unstack(panels / 127.5 - 1), tf.one_hot(example["image/style_label"] - 1, 4)

    return batches(tf.data.TFRecordDataset(list(map(str, root.glob("train-*/train-*")))), work)


def edof_pairs(root: Path) -> Iterator:
    def work(paths: tf.Tensor) -> tuple:
        pair = tf.stack([read_jpeg(paths[i]) for i in range(2)])
        pair = tf.image.random_crop(pair, (2, 224, 224, 3))
        pair = tf.cond(tf.random.uniform([]) < 0.5, lambda: tf.reverse(pair, [2]), lambda: pair)
        return tuple(tf.unstack(tf.cast(pair, tf.float32) - [123.68, 116.779, 103.939]))

    lines = (root / "train_pair.lst").read_text().splitlines()
    paths = [[str(root / path) for path in line.split()] for line in lines]
    return batches(tf.data.Dataset.from_tensor_slices(paths), work)


def landmarks(root: Path) -> Iterator:
    def work(path: tf.Tensor, points: tf.Tensor) -> tuple:
        image = tf.image.resize(tf.io.decode_png(tf.io.read_file(path), 1), (96, 96))
        angle, scale, x, y = tf.unstack(tf.random.uniform([4], -1, 1) * [0.26, 0.1, 4.8, 4.8])
        cos, sin = (1 + scale) * tf.cos(angle), (1 + scale) * tf.sin(angle)
        x, y = x + 47.5 * (1 - cos - sin), y + 47.5 * (1 + sin - cos)
        image = tf.raw_ops.ImageProjectiveTransformV3(
            images=image[None],
            transforms=[[cos, sin, x, -sin, cos, y, 0, 0]],
            output_shape=(96, 96),
            fill_value=0.0,
            interpolation="BILINEAR",
        )[0]
        points = (points * 96 - 0.5 - [x, y]) @ tf.stack([[cos, sin], [-sin, cos]])
        points = (points / (1 + scale) ** 2 + 0.5) / 96
        image, points = tf.cond(
            tf.random.uniform([]) < 0.5,
            lambda: (tf.reverse(image, [1]), tf.gather(points, IBUG_MIRROR_MAP) * [-1, 1] + [1, 0]),
            lambda: (image, points),
        )
        return tf.image.per_image_standardization(image), points

    rows = [line.split() for line in (root / "train.txt").read_text().splitlines()]
    points = np.array([row[1:] for row in rows], np.float32).reshape(-1, 68, 2)
    return batches(
        tf.data.Dataset.from_tensor_slices(([str(root / r[0]) for r in rows], points)), work
    )
