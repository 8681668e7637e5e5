"""The augmentation of a GAN's real and generated images, and the distances between features."""

import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf
from sklearn.metrics.pairwise import polynomial_kernel

import pipelines
from pipelines.config.composing import compose
from pipelines.metrics.feature_distances import FrechetDistance, KernelDistance
from pipelines.runs.experiment import Experiment
from pipelines.transforms import Draw
from pipelines.transforms.policy_ops import OP_NAMES
from tests.driving import SMALL, results, train

FACES = ("dataset=anime_faces", *SMALL["anime_faces"])


def task_and_pipeline(*settings):
    experiment = Experiment(compose(settings))
    data = experiment.load_data()
    task = experiment.build_task(pipelines.load(*settings).schema)
    return task, experiment.build_pipeline(data, task)


@pytest.mark.slow
def test_differentiable_augmentation_matches_the_augmentation_of_the_loader():
    settings = (*FACES, "aug=strong", "aug.erase=null", "batch_size=128")
    task, pipe = task_and_pipeline(*settings)
    assert list(pipe.train_chain.steps) == ["aug.recipe.flip", "normalize"]
    plain, draw = pipe.load_train_batch(0)["image"], Draw(0, 0, 128)
    expected = pipelines.load(*settings).load_train_batch(0)["image"].numpy()
    with tf.GradientTape() as tape:
        tape.watch(plain)
        found = task.augment(plain, draw)
    [(ops, _)] = task.augment.steps["aug.policy"].parameters(draw.fork("aug.policy"), pipe.schema)
    skipped = ("posterize", "solarize", "autocontrast", "equalize", "sharpness")
    is_skipped = np.isin(np.array(OP_NAMES)[ops], skipped)
    np.testing.assert_allclose(found[~is_skipped], expected[~is_skipped], atol=2 / 127.5)
    np.testing.assert_allclose(found[is_skipped], plain[is_skipped], atol=1e-6)
    assert np.any(tf.convert_to_tensor(tape.gradient(found, plain)), axis=(1, 2, 3)).mean() > 0.8


@pytest.mark.slow
def test_real_and_generated_images_are_erased_in_the_same_places(caplog):
    task, pipe = task_and_pipeline(*FACES, "aug=mix", "aug.policy=null", "aug.erase.probability=1")
    task.network.call = lambda *_, **__: tf.fill([8, 16, 16, 3], 0.5)  # a new one gives 0s
    shown, judge = [], task.networks["discriminator"]
    task.networks["discriminator"] = lambda given, **how: shown.append(given) or judge(given, **how)
    task.losses(pipe.load_train_batch(0), Draw(0, 0, 8))
    real, fake = ((np.asarray(each["image"]) == 0).all(axis=-1) for each in shown)
    assert real.any(axis=(1, 2)).all()
    np.testing.assert_array_equal(real, fake)
    assert "aug.mix is left out" in caplog.text


@pytest.mark.parametrize("count", [12, 1500])
def test_frechet_and_kernel_distances_match_scipy_and_scikit_learn(count):
    random = np.random.default_rng(0)
    real = random.normal(size=(count, 20)) @ random.normal(size=(20, 20))
    fake = random.normal(0.5, 2, (count, 20))
    one, other = np.cov(real.T), np.cov(fake.T)
    frechet = np.sum((real.mean(0) - fake.mean(0)) ** 2)
    frechet += np.trace(one + other - 2 * scipy.linalg.sqrtm(one @ other).real)
    apart = ~np.eye(count, dtype=bool)
    kernel = sum(polynomial_kernel(each)[apart].mean() for each in (real, fake))
    kernel -= 2 * polynomial_kernel(real, fake).mean()
    for metric, expected in ((FrechetDistance("a"), frechet), (KernelDistance("a"), kernel)):
        halves = (slice(5), slice(5, None))
        states = [
            metric.measure({"real_features": real[s], "fake_features": fake[s]}) for s in halves
        ]
        assert metric.compute(states[0] + states[1]) == pytest.approx(expected, 1e-5)


@pytest.mark.slow
@pytest.mark.release
def test_feature_distances_separate_real_faces_from_those_of_an_untrained_gan(tmp_path):
    features = ("task.features=hf://timm/resnet18.a1_in1k", "task.feature_size=96")
    objective = "task.objective=val/kernel_resnet18.a1_in1k"
    found = results(train(tmp_path, *FACES, *features, objective, "trainer.max_steps=1"))["metrics"]
    for name in ("frechet_resnet18.a1_in1k", "kernel_resnet18.a1_in1k"):
        assert 3 * abs(found[f"baseline/{name}"]) < found[f"val/{name}"]
