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
    network = ResNet(depth=depth).network((224, 224, 3))
    assert sum(np.prod(v.shape) for v in network.trainable_variables) == parameters
    assert network.output_shape[1:3] == (7, 7)


@pytest.mark.parametrize("model", [SmallResNet(), ResNet()])
def test_backbones_take_any_size(model):
    for shape in ((3, 5, 1), (71, 130, 3)):
        assert np.isfinite(model.network(shape)(np.ones((2, *shape), np.float32))).all()


@pytest.mark.parametrize("options", [{}, {"scale": False, "center": False}])
def test_fused_batch_norm_is_keras_own(options):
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
            loss = tf.reduce_sum(outputs * wanted)
        gradients = tape.gradient(loss, [images, *layer.trainable_variables])
        found.append([outputs, *gradients, *layer.get_weights(), layer(images)])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_quick_net_whitens_a_photograph():
    network = QuickNet().network((300, 451, 3))
    stem = keras.Model(network.input, network.layers[2].output)
    photograph = data.chelsea()[None] / 127.5 - 1
    patches = np.reshape(stem(photograph, training=True), (-1, 24))[:, :12]
    strengths = np.linalg.eigvalsh(np.cov(patches.T))
    assert strengths.max() / strengths.min() < 30  # over 100,000 for the patches as they come
    assert not stem.trainable_variables


def test_quick_net_names_the_smallest_image():
    assert QuickNet().network((9, 20, 1)).output_shape == (None, 1, 1, 128)
    with pytest.raises(UserError, match="larger than 8 pixels"):
        QuickNet().network((8, 20, 1))
