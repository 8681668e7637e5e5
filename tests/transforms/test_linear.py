"""Tests that merged brightness, contrast and standardization match NumPy, step by step."""

from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

from pipelines import Kind
from pipelines.transforms import Brightness, Clip, Contrast, Draw
from pipelines.transforms.chain import Chain
from tests import making
from tests.making import noise

KINDS = {"input": Kind.INPUT, "target": Kind.TARGET, "mask": Kind.MASK}


def through(steps, images, normalization):
    count, *size, channels = images["input"].shape
    kinds = {name: KINDS[name] for name in images}
    schema = making.schema(
        kinds=kinds, size=tuple(size), channels=channels, normalization=normalization
    )
    draw = Draw(0, 0, count)
    found = Chain(steps, schema)({k: tf.constant(v) for k, v in images.items()}, draw)
    return found, {name: step.parameters(draw.fork(name), schema) for name, step in steps.items()}


def standardized(images):
    deviation = images.std(axis=(1, 2, 3), keepdims=True).clip(images[0].size ** -0.5)
    return (images - images.mean(axis=(1, 2, 3), keepdims=True)) / deviation


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("shape", [(32, 5, 3), (21, 8, 1)])
def test_a_target_uses_the_inputs_statistics_and_a_mask_is_only_standardized(shape, clip):
    images = {name: noise(6, *shape, seed=n) // (n + 1) for n, name in enumerate(KINDS)}
    steps = {"brightness": Brightness(), "contrast": Contrast()} | (
        {"clip": Clip()} if clip else {}
    )
    found, drawn = through(steps, images, "standardize")
    delta, factor = (np.reshape(drawn[k], (-1, 1, 1, 1)) for k in ("brightness", "contrast"))
    mean = images["input"].mean(axis=(1, 2), keepdims=True) + delta
    for name, pixels in images.items():
        if name != "mask":
            pixels = (pixels + delta - mean) * factor + mean
            pixels = pixels.clip(0, 255) if clip else pixels
        np.testing.assert_allclose(found[name], standardized(pixels), atol=1e-4, err_msg=name)


def test_a_large_and_nearly_flat_image_keeps_its_one_detail():
    images = np.full((2, 600, 500, 3), 251, np.uint8)
    images[0, 7, 7] = 249
    found, _ = through({"brightness": Brightness()}, {"input": images}, "standardize")
    np.testing.assert_allclose(found["input"], standardized(images), rtol=1e-4, atol=1e-4)


def test_a_subclass_keeps_its_own_recolouring():
    @dataclass(frozen=True, kw_only=True)
    class Capped(Brightness):
        def recolour(self, images, reference, parameters):
            return tf.minimum(super().recolour(images, reference, parameters), 100.0)

    images = noise(4, 5, 5, 3)
    found, drawn = through({"capped": Capped()}, {"input": images}, "raw")
    expected = np.minimum(images + np.reshape(drawn["capped"], (-1, 1, 1, 1)), 100)
    np.testing.assert_allclose(found["input"], expected, atol=1e-3)
