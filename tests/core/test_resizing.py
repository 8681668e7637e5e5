"""Tests that the loader's NumPy resizing matches an exported model's TensorFlow resizing."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from pipelines.core.resizing import resize
from tests.making import noise, smooth


@pytest.mark.parametrize("method", ["area", "nearest", "antialias"])
def test_resize_matches_tensorflow_at_random_sizes(method):
    random = np.random.default_rng(0)
    for seed in range(25):
        before, after = random.integers(1, 70, (2, 2)).tolist()
        image = noise(*before, random.choice([1, 3, 5]), seed=seed)
        own = "bilinear" if method == "antialias" else method
        expected = tf.image.resize(image, after, own, antialias=method == "antialias")
        most = {"nearest": 0, "area": 0.51, "antialias": 1.1}[method]
        np.testing.assert_allclose(resize(image, after, method), expected, atol=most)


def test_bicubic_matches_pillow_for_arrays_and_tensors():
    random = np.random.default_rng(0)
    for seed in range(10):
        before, after = random.integers(4, 70, (2, 2)).tolist()
        image = smooth(*before, seed=seed)
        expected = np.asarray(Image.fromarray(image).resize(after[::-1], Image.BICUBIC), int)
        for each, gap in ((image, 0), (tf.constant(image), 2)):  # it rounds after each axis
            np.testing.assert_allclose(resize(each, np.array(after), "bicubic"), expected, atol=gap)
