"""Our loader for loaders.py, called through `pipelines.load` as a user would call it."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from contender import BATCH_SIZE, CIFAR_BATCH_SIZE, NUM_CORES

import pipelines

CIFAR = f"dataset=cifar batch_size={CIFAR_BATCH_SIZE}"
# These two hold nothing out for validation, so that all libraries load the same images.
WHOLE_LIST = "dataset=image_list dataset.val_list=[] dataset.val_fraction=0"
WHOLE_FOLDER = "dataset=image_folder dataset.val_fraction=0"


def load_batches(overrides: str, root: Path) -> Iterator:
    """Return an iterator of each training batch's first image field."""
    pipe = pipelines.load(f"batch_size={BATCH_SIZE}", f"dataset.root={root}", *overrides.split())
    return (batch[pipe.schema.image_names[0]] for batch in pipe.batches("train"))


def load_without_checksums(load: Callable, root: Path) -> Iterator:
    """Return `load(root)` with the cache's checks for damage turned off, to show their cost."""
    batches = load(root)
    cache_class = sys.modules["pipelines.loading.cache"].Cache
    assert hasattr(cache_class, "is_intact")  # Patching a renamed method would do nothing.
    cache_class.is_intact = lambda cache, positions: True
    return batches


load_cifar_standard = partial(load_batches, CIFAR)
load_cifar_standard_unchecked = partial(load_without_checksums, load_cifar_standard)
load_cifar_strong = partial(load_batches, f"{CIFAR} aug=strong")

load_image_list = partial(load_batches, f"{WHOLE_LIST} loader.cache=false")
load_image_list_cached = partial(load_batches, WHOLE_LIST)

load_image_folder = partial(load_batches, f"{WHOLE_FOLDER} loader.cache=false")
load_image_folder_cached = partial(load_batches, WHOLE_FOLDER)
load_image_folder_cached_unchecked = partial(load_without_checksums, load_image_folder_cached)

load_fonts = partial(load_batches, "dataset=fonts")
load_edof_pairs = partial(load_batches, "dataset=edof_pairs")
load_landmarks = partial(load_batches, "dataset=landmarks")
load_masks = partial(load_batches, "dataset=image_masks dataset.ignore_index=11")
load_boxes = partial(load_batches, "dataset=image_boxes dataset.size=[288,384]")


def load_image_folder_decode_only(root: Path) -> Iterator:
    """Yield batches of one pixel per image, to time reading and decoding at the loader's scale."""
    pipe = pipelines.load(f"dataset.root={root}", *WHOLE_FOLDER.split())

    def decode_batch(batch_index: int) -> np.ndarray:
        start = batch_index * BATCH_SIZE
        rows = np.arange(start, start + BATCH_SIZE) % pipe.count("train")
        return np.float32([pipe.data.load(row)["image"][0, 0] for row in rows])

    with ThreadPoolExecutor(NUM_CORES) as pool:
        pending = deque(pool.submit(decode_batch, index) for index in range(NUM_CORES))
        for index in itertools.count(NUM_CORES):
            pending.append(pool.submit(decode_batch, index))
            yield pending.popleft().result()
