"""The backbones that are trained from scratch, and the fused batch norm."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from skimage import data

from pipelines import UserError
from pipelines.models import QuickNet, ResNet, SmallResNet
from pipelines.models.batch_norm import BatchNormalization


@pytest.mark.parametrize(("depth", "parameters"), [(18, 11_176_512), (50, 23_508_032)])
def test_resnets_have_the_published_size_without_their_head(depth, parameters):
    network = ResNet(depth=depth).build_network((224, 224, 3))
    assert sum(np.prod(v.shape) for v in network.trainable_variables) == parameters
    assert network.output_shape[1:3] == (7, 7)


@pytest.mark.parametrize(
    ("model", "shape", "expected"),
    [
        (SmallResNet(widths=(4, 8)), (3, 5, 1), (2, 3, 8)),
        (SmallResNet(widths=(4, 8), working_size=32), (71, 130, 3), (9, 17, 8)),
        (ResNet(), (3, 5, 1), (1, 1, 512)),
        (ResNet(), (71, 130, 3), (3, 5, 512)),
    ],
)
def test_backbones_accept_any_size_and_depend_on_every_corner(model, shape, expected):
    images = tf.constant(np.random.default_rng(0).normal(size=(2, *shape)), tf.float32)
    keras.utils.set_random_seed(0)
    network = model.build_network(shape)
    for weight in (each for each in network.weights if each.name == "gamma"):
        weight.assign(np.ones(weight.shape))  # a new residual block passes nothing on
    with tf.GradientTape() as tape:
        tape.watch(images)
        features = network(images)
        first = features[0]
    assert (features.shape[1:], np.isfinite(features).all()) == (expected, True)
    moved = np.abs(tape.gradient(first, images)).sum(axis=-1)
    reach = max(2, shape[0] // 10)  # pooling passes on only some pixels
    assert all(np.rot90(moved[0], turns)[:reach, :reach].any() for turns in range(4))
    assert not moved[1].any()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, 1e-4),
        ({"scale": False, "center": False}, 1e-4),
        ({"dtype": "mixed_float16"}, 0.01),
        ({"dtype": "mixed_bfloat16"}, 0.08),
    ],
)
def test_fused_batch_norm_matches_keras(options, error):
    random = np.random.default_rng(0)
    images, wanted = tf.constant(random.normal(3, 2, (2, 2, 3, 3, 5)), tf.float32)
    found = []
    for kind in (BatchNormalization, keras.layers.BatchNormalization):
        layer = kind(momentum=0.7, epsilon=1e-5, **options)
        layer.build(images.shape)
        layer.set_weights(np.linspace(0.5, 2, 20).reshape(4, 5)[: len(layer.weights)])
        with tf.GradientTape() as tape:
            tape.watch(images)
            outputs = layer(images, training=True)
            loss = tf.reduce_sum(tf.cast(outputs, tf.float32) * wanted)
        gradients = tape.gradient(loss, [images, *layer.trainable_variables])
        found.append([outputs, *gradients, *layer.get_weights(), layer(images)])
    for ours, theirs in zip(*found, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(np.float32(ours), np.float32(theirs), atol=error, rtol=error / 4)
    fused = BatchNormalization(**options)
    graph = tf.function(lambda: fused(images, training=True)).get_concrete_function().graph
    assert "FusedBatchNormV3" in {op.type for op in graph.get_operations()}


def test_quick_net_whitens_a_photograph():
    network = QuickNet().build_network((300, 451, 3))
    stem = keras.Model(network.input, network.layers[2].output)
    photograph = data.chelsea()[None] / 127.5 - 1
    patches = np.reshape(stem(photograph, training=True), (-1, 24))[:, :12]
    strengths = np.linalg.eigvalsh(np.cov(patches.T))
    assert strengths.max() / strengths.min() < 30  # over 100,000 for the patches as they come
    assert not stem.trainable_variables


def test_quick_net_rejects_a_small_image_and_states_the_minimum_size():
    assert QuickNet().build_network((9, 20, 1)).output_shape == (None, 1, 1, 128)
    with pytest.raises(UserError, match="larger than 8 pixels"):
        QuickNet().build_network((8, 20, 1))


@pytest.mark.parametrize("bands", [1, 2, 4])
def test_quick_net_uses_every_band_of_a_raster(bands):
    inputs = keras.Input((16, 16, bands))
    network = keras.Model(inputs, QuickNet(widths=(8,)).features(inputs))
    images = tf.constant(np.random.default_rng(0).normal(size=(2, 16, 16, bands)), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(images)
        total = tf.reduce_sum(network(images))
    assert np.abs(tape.gradient(total, images)).sum(axis=(0, 1, 2)).all()
