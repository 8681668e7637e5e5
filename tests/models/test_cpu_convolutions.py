"""The workarounds for oneDNN's slow convolution kernel give the same values, and avoid it."""

import os
import re
import sys

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from pipelines.models.cpu_convolutions import use_fast_cpu_convolutions
from tests.driving import PROJECT, process

LAYERS = {
    "plain": lambda **how: layers.Conv2D(8, **how),
    "transposed": lambda **how: layers.Conv2DTranspose(8, **how),
    "depthwise": layers.DepthwiseConv2D,
    "separable": lambda **how: layers.SeparableConv2D(8, **how),
}
# Images, height, width, kernel, stride and padding.
SHAPES = [
    (3, 2, 2, 3, 1, "same"),
    (3, 1, 1, 4, 2, "same"),
    (2, 2, 9, 3, 2, "same"),
    (2, 3, 4, 5, 2, "same"),
    (1, 2, 3, (3, 5), 1, "same"),
    (1, 9, 8, 3, 2, "same"),
    (1, 9, 8, 3, 1, "valid"),
]


def with_gradients(kind, shape, is_quick):
    count, height, width, kernel, stride, padding = shape
    random = np.random.default_rng(0)
    layer = LAYERS[kind](kernel_size=kernel, strides=stride, padding=padding, activation="tanh")
    maps = tf.constant(random.normal(size=(count, height, width, 8)), tf.float32)
    layer.build(maps.shape)
    layer.set_weights([random.normal(size=each.shape) / 8 for each in layer.weights])

    @tf.function(autograph=False)
    def step():
        with use_fast_cpu_convolutions(is_quick), tf.GradientTape() as tape:
            tape.watch(maps)
            outputs = layer(maps)
            loss = tf.reduce_sum(outputs * random.normal(size=outputs.shape))
        return outputs, *tape.gradient(loss, [maps, *layer.trainable_variables])

    return step()


@pytest.mark.parametrize("kind", LAYERS)
def test_values_and_gradients_match_keras(kind):
    for shape in SHAPES:
        found, expected = (with_gradients(kind, shape, is_quick) for is_quick in (True, False))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=str(shape), strict=True)


@pytest.mark.slow
def test_onednn_never_uses_its_reference_kernel_with_the_workarounds():
    code = (
        "from tests.models.test_cpu_convolutions import *\n"
        "for is_quick in False, True:\n"
        "    [with_gradients(kind, shape, is_quick) for kind in LAYERS for shape in SHAPES]\n"
        "    print('then', flush=True)"
    )
    env = os.environ | {"ONEDNN_VERBOSE": "1"}
    usual, quick, _ = process(sys.executable, "-c", code, cwd=PROJECT, env=env).stdout.split(
        "then\n"
    )
    slow = re.compile(r"convolution,ref:.*")
    if not slow.search(usual):
        pytest.skip("oneDNN is off, or has quick kernels for these shapes on this CPU")
    assert not slow.findall(quick)
