"""Keras's augmentation layers, mapped over whole batches."""

from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf
from contender import CIFAR_BATCH, cifar_arrays
from keras import layers


def batches(root: Path, *more: keras.Layer) -> Iterator:
    # RandomCrop would cut the whole batch at one place.
    shift = layers.RandomTranslation(1 / 8, 1 / 8, "constant", "nearest")
    steps = layers.Pipeline(
        [shift, layers.RandomFlip("horizontal"), *more, layers.Rescaling(1 / 127.5, -1)]
    )
    examples = tf.data.Dataset.from_tensor_slices(cifar_arrays(root)[0]).shuffle(10_000).repeat()
    return iter(examples.batch(CIFAR_BATCH, True).map(steps, tf.data.AUTOTUNE).prefetch(2))


def cifar_standard(root: Path) -> Iterator:
    return batches(root)


def cifar_strong(root: Path) -> Iterator:
    """Keras has no TrivialAugment. RandAugment with one op is the nearest."""
    return batches(root, layers.RandAugment(num_ops=1), layers.RandomErasing(0.25))
