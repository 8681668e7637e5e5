"""Loaders for loaders.py with NVIDIA DALI on the CPU, and a thread for each core."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from contender import BATCH_SIZE, CIFAR_BATCH_SIZE, NUM_CORES, VGG_MEAN, read_cifar, read_image_list
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import trivial_augment
from nvidia.dali.data_node import DataNode


def iterate_batches(define_graph: Callable, batch_size: int, **options: bool) -> Iterator:
    """Build a DALI pipeline from a function that defines its graph, and yield batches forever."""
    make_pipeline = pipeline_def(define_graph, **options)
    pipeline = make_pipeline(batch_size=batch_size, num_threads=NUM_CORES, device_id=None)
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_tensor()


def make_cifar_source(root: Path) -> Callable:
    """Return a function that draws a random batch of padded CIFAR images.

    The images are padded in advance, which saves DALI a step.
    """
    images, _ = read_cifar(root)
    padded_images = np.pad(images, [(0, 0), (4, 4), (4, 4), (0, 0)])
    rng = np.random.default_rng(0)
    return lambda: padded_images[rng.integers(len(padded_images), size=CIFAR_BATCH_SIZE)]


def draw_crop_position() -> dict[str, DataNode]:
    """Return the keyword arguments that put a DALI crop at a random position."""
    return {
        "crop_pos_x": fn.random.uniform(range=(0, 1)),
        "crop_pos_y": fn.random.uniform(range=(0, 1)),
    }


def normalize(images: DataNode, **options: object) -> DataNode:
    """Return images scaled to the range -1 to 1. `options` can add a crop and a flip to that op."""
    return fn.crop_mirror_normalize(images, mean=127.5, std=127.5, output_layout="HWC", **options)


def load_cifar_standard(root: Path) -> Iterator:
    """Return CIFAR batches with a padded random crop and a flip."""
    source = make_cifar_source(root)

    def define_graph() -> DataNode:
        images = fn.external_source(source, layout="HWC")
        should_flip = fn.random.coin_flip()
        return normalize(images, crop=(32, 32), mirror=should_flip, **draw_crop_position())

    return iterate_batches(define_graph, CIFAR_BATCH_SIZE)


def load_cifar_strong(root: Path) -> Iterator:
    """Return CIFAR batches with a padded random crop, TrivialAugment, random erasing and a flip."""
    source = make_cifar_source(root)

    def define_graph() -> DataNode:
        images = fn.external_source(source, layout="HWC")
        images = fn.crop(images, crop=(32, 32), **draw_crop_position())
        images = trivial_augment.trivial_augment_wide(
            images, fill_value=0, interp_type=types.INTERP_NN
        )
        if fn.random.coin_flip(probability=0.25):
            corner = fn.random.uniform(range=(0, 20), shape=[2])
            size = fn.random.uniform(range=(4, 18), shape=[2])
            images = fn.erase(images, anchor=corner, shape=size, axis_names="HW", fill_value=128)
        return normalize(images, mirror=fn.random.coin_flip())

    return iterate_batches(define_graph, CIFAR_BATCH_SIZE, enable_conditionals=True)


def load_image_list(root: Path) -> Iterator:
    """Return batches of standardized crops of listed JPEGs, with random brightness and contrast."""
    paths, labels = read_image_list(root)

    def define_graph() -> DataNode:
        files, _ = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        images = fn.resize(fn.decoders.image(files), size=(256, 256), antialias=False)
        images = fn.crop(images, crop=(224, 224), **draw_crop_position())
        # DALI scales the contrast around mid-grey. The other loaders use each channel's mean,
        # which is more work.
        images = fn.brightness_contrast(
            images,
            brightness_shift=fn.random.uniform(range=(-63, 63)),
            contrast=fn.random.uniform(range=(0.2, 1.8)),
            dtype=types.FLOAT,
        )
        return fn.normalize(images)

    return iterate_batches(define_graph, BATCH_SIZE)


def load_image_folder(root: Path) -> Iterator:
    """Return batches of a folder's images, with a random resized crop and a flip.

    DALI's decoder draws the crop itself, and decodes only that part of the image.
    """
    paths = sorted(map(str, root.iterdir()))

    def define_graph() -> DataNode:
        files, _ = fn.readers.file(files=paths, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(files, random_area=(0.08, 1.0))
        images = fn.resize(images, size=(224, 224), antialias=True)
        should_flip = fn.random.coin_flip()
        return fn.crop_mirror_normalize(
            images, mean=VGG_MEAN, mirror=should_flip, output_layout="HWC"
        )

    return iterate_batches(define_graph, BATCH_SIZE)
