"""Loaders for loaders.py with Keras's augmentation layers, mapped over whole batches."""

from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf
from contender import CIFAR_BATCH_SIZE, read_cifar
from keras import layers


def load_cifar(root: Path, *extra_layers: keras.Layer) -> Iterator:
    """Return CIFAR batches with a random shift, a flip, and then any extra layers."""
    # A shift replaces the padded crop, because RandomCrop crops a whole batch at one position.
    shift = layers.RandomTranslation(1 / 8, 1 / 8, fill_mode="constant", interpolation="nearest")
    augment = layers.Pipeline(
        [shift, layers.RandomFlip("horizontal"), *extra_layers, layers.Rescaling(1 / 127.5, -1)]
    )

    images, _ = read_cifar(root)
    examples = tf.data.Dataset.from_tensor_slices(images).shuffle(10_000).repeat()
    batches = examples.batch(CIFAR_BATCH_SIZE, drop_remainder=True)
    return iter(batches.map(augment, tf.data.AUTOTUNE).prefetch(2))


def load_cifar_standard(root: Path) -> Iterator:
    """Return CIFAR batches with only the shift and the flip."""
    return load_cifar(root)


def load_cifar_strong(root: Path) -> Iterator:
    """Return CIFAR batches with one random op and random erasing too.

    Keras has no TrivialAugment. RandAugment with one op is the closest.
    """
    return load_cifar(root, layers.RandAugment(num_ops=1), layers.RandomErasing(0.25))
