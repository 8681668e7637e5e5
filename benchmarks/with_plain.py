"""Loaders for loaders.py in plain tf.data, as its guide writes them.

Each one shuffles, maps over single examples in parallel, batches and prefetches.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from contender import BATCH_SIZE, CIFAR_BATCH_SIZE, VGG_MEAN, read_cifar, read_image_list

from pipelines.datasets.landmarks import IBUG_MIRROR_MAP


def iterate_batches(
    examples: tf.data.Dataset, preprocess: Callable, batch_size: int = BATCH_SIZE
) -> Iterator:
    """Return endless shuffled batches of the first tensor that `preprocess` returns."""
    examples = examples.shuffle(10_000).repeat()
    examples = examples.map(preprocess, tf.data.AUTOTUNE, deterministic=False)
    return (batch[0] for batch in examples.batch(batch_size, drop_remainder=True).prefetch(2))


def read_jpeg(path: tf.Tensor) -> tf.Tensor:
    """Return a JPEG's RGB pixels, exactly as the other libraries decode them.

    TensorFlow's default DCT method is faster, but less accurate.
    """
    return tf.io.decode_jpeg(tf.io.read_file(path), channels=3, dct_method="INTEGER_ACCURATE")


def load_cifar_standard(root: Path) -> Iterator:
    """Return CIFAR batches with a padded random crop and a flip."""

    def preprocess(image: tf.Tensor, label: tf.Tensor) -> tuple:
        image = tf.image.random_crop(tf.pad(image, [[4, 4], [4, 4], [0, 0]]), (32, 32, 3))
        image = tf.image.random_flip_left_right(image)
        return tf.cast(image, tf.float32) / 127.5 - 1, label

    examples = tf.data.Dataset.from_tensor_slices(read_cifar(root))
    return iterate_batches(examples, preprocess, CIFAR_BATCH_SIZE)


def load_image_list(root: Path) -> Iterator:
    """Return batches of standardized crops of listed JPEGs, with random brightness and contrast."""

    def preprocess(path: tf.Tensor, label: tf.Tensor) -> tuple:
        image = tf.image.resize(read_jpeg(path), (256, 256))
        image = tf.image.random_crop(image, (224, 224, 3))
        image = tf.image.random_brightness(image, 63)
        image = tf.image.random_contrast(image, 0.2, 1.8)
        return tf.image.per_image_standardization(image), label

    return iterate_batches(tf.data.Dataset.from_tensor_slices(read_image_list(root)), preprocess)


def load_first_pixels(transform: Callable, root: Path) -> Iterator:
    """Return batches of one pixel per listed JPEG, to time only decoding and `transform`."""

    def preprocess(path: tf.Tensor, label: tf.Tensor) -> tuple:
        return tf.cast(transform(read_jpeg(path))[0, 0], tf.float32), label

    return iterate_batches(tf.data.Dataset.from_tensor_slices(read_image_list(root)), preprocess)


load_image_list_decode_only = partial(load_first_pixels, tf.identity)
load_image_list_decode_and_resize_only = partial(
    load_first_pixels, partial(tf.image.resize, size=(256, 256))
)


def load_fonts(root: Path) -> Iterator:
    """Return batches of glyphs from TFRecords, whose three panels are resized and cropped alike."""
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/style_label": tf.io.FixedLenFeature([], tf.int64),
    }

    def preprocess(record: tf.Tensor) -> tuple:
        example = tf.io.parse_single_example(record, features)
        image = tf.io.decode_png(example["image/encoded"], channels=1)
        panels = tf.stack(tf.split(image, 3, axis=1))
        panels = tf.image.resize(panels, (286, 286), "area")
        panels = tf.image.random_crop(panels, (3, 256, 256, 1))
        return *tf.unstack(panels / 127.5 - 1), tf.one_hot(example["image/style_label"] - 1, 4)

    paths = [str(path) for path in root.glob("train-*/train-*")]
    return iterate_batches(tf.data.TFRecordDataset(paths), preprocess)


def load_edof_pairs(root: Path) -> Iterator:
    """Return batches of images that are cropped and flipped together with their targets."""

    def preprocess(pair_paths: tf.Tensor) -> tuple:
        pair = tf.stack([read_jpeg(pair_paths[0]), read_jpeg(pair_paths[1])])
        pair = tf.image.random_crop(pair, (2, 224, 224, 3))
        pair = tf.cond(tf.random.uniform([]) < 0.5, lambda: tf.reverse(pair, [2]), lambda: pair)
        return tuple(tf.unstack(tf.cast(pair, tf.float32) - VGG_MEAN))

    lines = (root / "train_pair.lst").read_text().splitlines()
    paths = [[str(root / path) for path in line.split()] for line in lines]
    return iterate_batches(tf.data.Dataset.from_tensor_slices(paths), preprocess)


def load_landmarks(root: Path) -> Iterator:
    """Return batches of faces that are rotated, scaled, shifted and flipped with their points."""

    def preprocess(path: tf.Tensor, points: tf.Tensor) -> tuple:
        """Load and augment one face. `points` is [68, 2], as normalized x y."""
        image = tf.image.resize(tf.io.decode_png(tf.io.read_file(path), channels=1), (96, 96))

        # The angle is in radians, and the shifts are in pixels.
        draws = tf.random.uniform([4], -1, 1) * [0.26, 0.1, 4.8, 4.8]
        angle, scale_change, shift_x, shift_y = tf.unstack(draws)
        cos = (1 + scale_change) * tf.cos(angle)
        sin = (1 + scale_change) * tf.sin(angle)
        # These offsets make the rotation and the scaling keep the centre, which is at 47.5.
        offset_x = shift_x + 47.5 * (1 - cos - sin)
        offset_y = shift_y + 47.5 * (1 + sin - cos)
        image = tf.raw_ops.ImageProjectiveTransformV3(
            images=image[None],
            transforms=[[cos, sin, offset_x, -sin, cos, offset_y, 0, 0]],
            output_shape=(96, 96),
            fill_value=0.0,
            interpolation="BILINEAR",
        )[0]

        # That transform maps output pixels to input pixels, so the points need its inverse.
        points = (points * 96 - 0.5 - [offset_x, offset_y]) @ tf.stack([[cos, sin], [-sin, cos]])
        points = (points / (1 + scale_change) ** 2 + 0.5) / 96

        image, points = tf.cond(
            tf.random.uniform([]) < 0.5,
            lambda: (tf.reverse(image, [1]), tf.gather(points, IBUG_MIRROR_MAP) * [-1, 1] + [1, 0]),
            lambda: (image, points),
        )
        return tf.image.per_image_standardization(image), points

    rows = [line.split() for line in (root / "train.txt").read_text().splitlines()]
    paths = [str(root / row[0]) for row in rows]
    all_points = np.array([row[1:] for row in rows], np.float32).reshape(-1, 68, 2)
    return iterate_batches(tf.data.Dataset.from_tensor_slices((paths, all_points)), preprocess)
