"""Through pipelines.load, as users get it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from contender import BATCH, CIFAR_BATCH

import pipelines


def batches(overrides: str, root: Path) -> Iterator:
    pipe = pipelines.load(f"batch_size={BATCH}", f"dataset.root={root}", *overrides.split())
    return (batch[pipe.schema.images[0]] for batch in pipe.batches("train"))


cifar_standard = partial(batches, f"dataset=cifar batch_size={CIFAR_BATCH}")
cifar_strong = partial(batches, f"dataset=cifar batch_size={CIFAR_BATCH} aug=strong")
image_list = partial(batches, "dataset=image_list loader.cache=false")
image_list_cached = partial(batches, "dataset=image_list")
fonts = partial(batches, "dataset=fonts")
edof_pairs = partial(batches, "dataset=edof_pairs")
landmarks = partial(batches, "dataset=landmarks")
