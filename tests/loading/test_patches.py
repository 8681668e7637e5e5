"""Cropping patches straight from the cache, and sampling a pixel of a rare class."""

import numpy as np
import pytest

from pipelines.core.mask_search import MaskSearch
from pipelines.loading import cache
from tests import making
from tests.driving import assert_same, joined, load


def test_mask_search_samples_the_pixels_of_a_class_uniformly():
    mask = making.noise(9, 13, 1) % 5
    mask[[0, 4, 8]] = 0
    search = MaskSearch(mask, [1, 3, 7])
    assert search.present_ids == [1, 3]
    for class_id in search.present_ids:
        pixels = np.argwhere(mask[..., 0] == class_id)
        draws = (np.arange(len(pixels)) + 0.5) / len(pixels)
        np.testing.assert_array_equal([search.pick_pixel(class_id, draw) for draw in draws], pixels)


def masks(root, number, size):
    making.tiff(root / f"images/{number}.tif", making.cube(*size, 4, seed=number))
    making.save(root / f"masks/{number}.png", np.uint8(making.noise(*size, seed=number) > 250))


def pairs(root, number, size):
    making.save(root / f"input/{number}.png", making.noise(*size, 3, seed=number))
    target = making.noise(2 * size[0], 2 * size[1], 3, seed=99 + number)
    making.save(root / f"target/{number}.png", target)


@pytest.mark.parametrize(
    ("dataset", "write", "overrides"),
    [("image_masks", masks, []), ("image_pairs", pairs, ["dataset.scale=2"])],
)
def test_patches_from_the_cache_equal_patches_from_the_files(
    tmp_path, monkeypatch, dataset, write, overrides
):
    for number, size in enumerate([(20, 31), (16, 16), (40, 17), (25, 25), (12, 30), (33, 18)]):
        write(tmp_path, number, size)
    calls, patches = [], cache.CachedExamples.read_patches
    monkeypatch.setattr(
        cache.CachedExamples, "read_patches", lambda *args: calls.append(1) or patches(*args)
    )
    settings = "dataset.size=16", "batch_size=2", "dataset.val_fraction=0", *overrides
    pipes = (load(dataset, tmp_path, *settings, f"loader.cache={on}") for on in ("true", "false"))
    assert_same(*(joined(pipe.batches("train", epochs=4)) for pipe in pipes))
    assert len(calls) == 2 * 8  # The image that needs padding is in four of the twelve batches.
