"""NVIDIA DALI on the CPU, with a thread for each core."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from contender import BATCH, CIFAR_BATCH, CORES, VGG_MEAN, cifar_arrays, listed_images
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import trivial_augment
from nvidia.dali.data_node import DataNode


def batches(graph: Callable, size: int, **options: bool) -> Iterator:
    pipeline = pipeline_def(graph, **options)(batch_size=size, num_threads=CORES, device_id=None)
    pipeline.build()
    while True:
        yield pipeline.run()[0].as_tensor()


def cifar_source(root: Path) -> Callable:
    """Padded beforehand, which spares DALI a step."""
    padded = np.pad(cifar_arrays(root)[0], [(0, 0), (4, 4), (4, 4), (0, 0)])
    random = np.random.default_rng(0)
    return lambda: padded[random.integers(len(padded), size=CIFAR_BATCH)]


def anywhere() -> dict[str, DataNode]:
    return {f"crop_pos_{axis}": fn.random.uniform(range=(0, 1)) for axis in "xy"}


def signed(images: DataNode, **options: object) -> DataNode:
    return fn.crop_mirror_normalize(images, mean=127.5, std=127.5, output_layout="HWC", **options)


def cifar_standard(root: Path) -> Iterator:
    source = cifar_source(root)

    def graph() -> DataNode:
        images = fn.external_source(source, layout="HWC")
        return signed(images, crop=(32, 32), mirror=fn.random.coin_flip(), **anywhere())

    return batches(graph, CIFAR_BATCH)


def cifar_strong(root: Path) -> Iterator:
    source = cifar_source(root)

    def graph() -> DataNode:
        images = fn.crop(fn.external_source(source, layout="HWC"), crop=(32, 32), **anywhere())
        images = trivial_augment.trivial_augment_wide(
            images, fill_value=0, interp_type=types.INTERP_NN
        )
        if fn.random.coin_flip(probability=0.25):
            corner, extent = (fn.random.uniform(range=r, shape=[2]) for r in ((0, 20), (4, 18)))
            images = fn.erase(images, anchor=corner, shape=extent, axis_names="HW", fill_value=128)
        return signed(images, mirror=fn.random.coin_flip())

    return batches(graph, CIFAR_BATCH, enable_conditionals=True)


def image_list(root: Path) -> Iterator:
    paths, labels = listed_images(root)

    def graph() -> DataNode:
        files, _ = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        images = fn.resize(fn.decoders.image(files), size=(256, 256), antialias=False)
        images = fn.crop(images, crop=(224, 224), **anywhere())
        # About mid-grey, not each channel's mean: less work than the others do.
        images = fn.brightness_contrast(
            images,
            brightness_shift=fn.random.uniform(range=(-63, 63)),
            contrast=fn.random.uniform(range=(0.2, 1.8)),
            dtype=types.FLOAT,
        )
        return fn.normalize(images)

    return batches(graph, BATCH)


def image_folder(root: Path) -> Iterator:
    """Its decoder draws the crop, and decodes only that."""
    paths = sorted(map(str, root.iterdir()))

    def graph() -> DataNode:
        files, _ = fn.readers.file(files=paths, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(files, random_area=(0.08, 1.0))
        images = fn.resize(images, size=(224, 224), antialias=True)
        flipped = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, mean=VGG_MEAN, mirror=flipped, output_layout="HWC")

    return batches(graph, BATCH)
