"""Through pipelines.load, as users get it."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from contender import BATCH, CIFAR_BATCH, CORES

import pipelines


def batches(overrides: str, root: Path) -> Iterator:
    pipe = pipelines.load(f"batch_size={BATCH}", f"dataset.root={root}", *overrides.split())
    return (batch[pipe.schema.image_names[0]] for batch in pipe.batches("train"))


cifar_standard = partial(batches, f"dataset=cifar batch_size={CIFAR_BATCH}")
cifar_strong = partial(batches, f"dataset=cifar batch_size={CIFAR_BATCH} aug=strong")
WHOLE_LIST = "dataset=image_list dataset.val_list=[] dataset.val_fraction=0"
image_list = partial(batches, f"{WHOLE_LIST} loader.cache=false")
image_list_cached = partial(batches, WHOLE_LIST)
fonts = partial(batches, "dataset=fonts")
edof_pairs = partial(batches, "dataset=edof_pairs")
landmarks = partial(batches, "dataset=landmarks")
masks = partial(batches, "dataset=image_masks dataset.ignore_index=11")
boxes = partial(batches, "dataset=image_boxes dataset.size=[288,384]")
WHOLE_FOLDER = "dataset=image_folder dataset.val_fraction=0"
image_folder = partial(batches, f"{WHOLE_FOLDER} loader.cache=false")
image_folder_cached = partial(batches, WHOLE_FOLDER)


def unchecked(work: Callable, root: Path) -> Iterator:
    """Without the cache's checks for damage, to show their cost."""
    found = work(root)
    sys.modules["pipelines.loading.cache"].Cache.is_intact = lambda cache, numbers: True
    return found


cifar_standard_unchecked = partial(unchecked, cifar_standard)
image_folder_cached_unchecked = partial(unchecked, image_folder_cached)


def image_folder_decode_only(root: Path) -> Iterator:
    """Reading and decoding at the loader's scale, with one pixel kept."""
    pipe = pipelines.load(f"dataset.root={root}", *WHOLE_FOLDER.split())

    def batch(first: int) -> np.ndarray:
        numbers = np.arange(first, first + BATCH) % pipe.count("train")
        return np.float32([pipe.data.load(number)["image"][0, 0] for number in numbers])

    with ThreadPoolExecutor(CORES) as pool:
        pending = deque(pool.submit(batch, turn * BATCH) for turn in range(CORES))
        for turn in itertools.count(CORES):
            pending.append(pool.submit(batch, turn * BATCH))
            yield pending.popleft().result()
