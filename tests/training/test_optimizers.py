"""The learning-rate schedule, and the two Muon optimizers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from pipelines.training import Muon, MuonSGD, Schedule
from pipelines.training.optimizers import LearningRate


@pytest.mark.parametrize(("decay", "a_quarter_in"), [("cosine", 1.7364), ("linear", 1.55)])
def test_the_schedule_warms_up_and_decays_to_its_final_fraction(decay, a_quarter_in):
    rates = LearningRate(Schedule(decay=decay, warmup=0.2, final=0.1), peak=2.0, steps=10)
    found = [float(rates(step)) for step in (0, 1, 2, 4, 6, 10)]
    assert found == pytest.approx([1, 2, 2, a_quarter_in, 1.1, 0.2], abs=1e-4)


@pytest.mark.parametrize("side", [1, 3])
def test_muon_matches_a_singular_value_decomposition_and_adam(side):
    random = np.random.default_rng(0)
    kernel, others = random.normal(size=(side, side, 2, 4)), [np.ones(4), np.zeros((4, 2))]
    ours, adams = (
        [keras.Variable(v, dtype="float32") for v in vs] for vs in ([kernel, *others], others)
    )
    muon = Muon(learning_rate=0.2, momentum=0.5, adam_share=0.1).build(
        LearningRate(Schedule(decay="none"), 0.2, 3)
    )
    adam, velocity = keras.optimizers.Adam(0.02, 0.85, 0.99), 0
    for _ in range(3):
        gradients = [tf.constant(random.normal(size=v.shape), tf.float32) for v in ours]
        muon.apply(gradients, ours)
        adam.apply(gradients[1:], adams)
        velocity = 0.5 * velocity + gradients[0].numpy()
        ahead = (gradients[0].numpy() + 0.5 * velocity).reshape(-1, 4)
        left, values, right = np.linalg.svd(ahead / np.linalg.norm(ahead), full_matrices=False)
        for _ in range(3):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        norm = np.linalg.norm(kernel)
        kernel = kernel - 0.2 * norm / 2 * (left * values @ right).reshape(kernel.shape)
        kernel *= norm / np.linalg.norm(kernel)
    for found, expected in zip(ours, [kernel, *adams], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_muon_sgd_updates_non_kernel_variables_like_keras_sgd():
    random, shares = np.random.default_rng(0), {"beta": 4.0, "kernel": 0.5}
    ours, theirs = ([keras.Variable(np.ones(4, "f"), name=k) for k in shares] for _ in range(2))
    settings = MuonSGD(learning_rate=0.2, bias_share=4, head_share=0.5, weight_decay=0.1)
    muon = settings.build(LearningRate(Schedule(decay="none"), 0.2, 3))
    sgd = keras.optimizers.SGD(0.2, 0.85, nesterov=True)
    for _ in range(3):
        gradients = tf.unstack(tf.constant(random.normal(size=(2, 4)), tf.float32))
        muon.apply(gradients, ours)
        pulls = [shares[v.name] * g + 0.1 * v for g, v in zip(gradients, theirs, strict=True)]
        sgd.apply(pulls, theirs)
    np.testing.assert_allclose(np.array(ours), np.array(theirs), atol=1e-5)
