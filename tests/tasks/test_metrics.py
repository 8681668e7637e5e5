"""Metrics and losses, compared with scikit-learn, scikit-image, SciPy or NumPy."""

import functools
import operator

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, special, stats
from skimage import metrics
from sklearn import metrics as sklearn

import pipelines
from pipelines import Kind, UserError, models, tasks
from pipelines.metrics import Mean, fidelity, infer_direction, patches, swd
from pipelines.metrics.base import compute_metrics
from pipelines.metrics.classification import BalancedAccuracy, MacroF1
from pipelines.metrics.multilabel import (
    F1,
    MeanAveragePrecision,
    MicroF1,
    TagAveragePrecision,
    TagF1,
)
from pipelines.metrics.regression import R2, MeanAbsoluteError
from pipelines.tasks import adversarial
from tests import making
from tests.making import noise, smooth

GOAL = {"objective": "val/x", "direction": "minimize"}


def test_psnr_and_ssim_match_scikit_image():
    target = smooth(40, 50).astype(np.float32)
    output = target * 0.9 + noise(40, 50, 3) / np.float32(12)
    assert fidelity.compute_psnr(output[None], target[None]).numpy() == pytest.approx(
        metrics.peak_signal_noise_ratio(target, output, data_range=255), abs=1e-3
    )
    expected = metrics.structural_similarity(
        target,
        output,
        data_range=255,
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    assert fidelity.compute_ssim(
        tf.constant(output[None]), tf.constant(target[None])
    ).numpy() == pytest.approx(expected, abs=1e-3)


def test_swd_of_single_values_is_the_wasserstein_distance():
    random = np.random.default_rng(0)
    one, other = random.normal(size=500), random.exponential(size=500)
    expected = stats.wasserstein_distance(stats.zscore(one), stats.zscore(other))
    assert swd.compute_distance(one.reshape(-1, 1, 1), other.reshape(-1, 1, 1)) == pytest.approx(
        expected, 1e-4
    )


def test_the_laplacian_pyramid_matches_scipy_and_patches_are_cut_in_place():
    image = noise(32, 34, 1).astype(np.float32)
    fine, coarse = patches.build_laplacian_pyramid(tf.constant(image[None]))
    taps = np.array([1, 4, 6, 4, 1]) / 16
    blurred = ndimage.convolve(image[..., 0], np.outer(taps, taps), mode="mirror")[::2, ::2]
    np.testing.assert_allclose(coarse[0, ..., 0], blurred, atol=1e-3)
    enlarged = ndimage.zoom(blurred, 2, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(fine[0, ..., 0], image[..., 0] - enlarged, atol=1e-3)
    found = patches.extract_patches(tf.constant(image[None]), tf.constant([[[0.0, 0.999]]]))
    np.testing.assert_array_equal(np.reshape(found, (7, 7, 1)), image[:7, -7:])


@pytest.mark.parametrize(("size", "levels"), [((32, 32), 3), ((64, 64), 4), ((21, 50), 2)])
def test_the_gan_depth_follows_the_image_size(size, levels):
    generator = models.DCGAN(width=2).build_generator(size, 3, 0)
    assert generator.output_shape == (None, *size, 3)
    assert (
        sum(isinstance(layer, keras.layers.Conv2DTranspose) for layer in generator.layers) == levels
    )


def test_landmark_nme_and_failure_rate_have_the_expected_values():
    schema = pipelines.load("dataset=landmarks").schema
    task = tasks.Landmarks(schema=schema, model=models.SmallResNet(widths=(2,)), **GOAL)
    true = np.random.default_rng(0).random((2, 68, 2), np.float32)
    true[:, [36, 45]] = [[0.3, 0.4], [0.6, 0.8]]
    predicted = true + np.float32([[[0.03, 0]], [[0.03, 0.04]]])
    scores = {"nme": task.score({"points": true}, {"points": predicted})["nme"].numpy()}
    assert task.summarize(scores) == pytest.approx({"nme": 0.08, "failure_rate": 0.5}, abs=1e-6)


def test_class_weights_are_balanced_or_given_by_class_name():
    kinds = {"image": Kind.INPUT, "label": Kind.LABEL}
    schema = making.schema(kinds=kinds, size=(4, 4), classes=("a", "7"), class_counts=(30, 10))

    def weights(setting):
        model = models.SmallResNet(widths=(2,))
        return tasks.Classify(
            schema=schema, model=model, class_weights=setting, **GOAL
        ).weights.tolist()

    assert weights("balanced") == pytest.approx([2 / 3, 2])
    assert weights({7: 5}) == [1, 5]
    with pytest.raises(UserError, match="no class is called b"):
        weights({"b": 1})


@pytest.mark.slow
def test_the_optional_restoration_losses_match_numpy(tmp_path):
    vgg = keras.applications.VGG19(include_top=False, weights=None)
    vgg.save_weights(tmp_path / "vgg.weights.h5")
    schema = making.schema(
        kinds={"input": Kind.INPUT, "target": Kind.TARGET}, size=(32, 32), normalization="raw"
    )
    options = {
        "total_variation": 2.0,
        "perceptual": 3.0,
        "vgg_weights": str(tmp_path / "vgg.weights.h5"),
    }
    task = tasks.Restore(schema=schema, model=models.Restorer(), pixel_loss="l2", **options, **GOAL)
    task.prepare_to_train()
    x, y = (noise(2, 32, 32, 3, seed=seed).astype(np.float32) for seed in (0, 1))
    features = keras.Model(vgg.input, vgg.get_layer("block3_conv3").output)
    seen = [features(image[..., ::-1] - np.float32([103.939, 116.779, 123.68])) for image in (x, y)]
    expected = {  # an untrained restorer returns its input
        "pixel": np.mean(((x - y) / 255) ** 2),
        "variation": sum(np.abs(np.diff(x / 255, axis=axis)).sum() for axis in (1, 2)) / x.size,
        "perceptual": np.abs(seen[0] - seen[1]).mean() / 255,
    }
    expected["loss"] = expected["pixel"] + 2 * expected["variation"] + 3 * expected["perceptual"]
    losses = task.losses({"input": tf.constant(x), "target": tf.constant(y)}, None)
    assert {name: float(value) for name, value in losses.items()} == pytest.approx(expected, 1e-3)


def test_the_adversarial_losses_are_cross_entropies():
    real, fake = np.random.default_rng(0).normal(0, 4, (2, 6, 3)).astype(np.float32)
    believed = [special.expit(logits.astype(float)) for logits in (real, fake)]
    assert float(adversarial.compute_generator_loss(fake)) == pytest.approx(
        -np.log(believed[1]).mean()
    )
    assert float(adversarial.compute_discriminator_loss(real, fake)) == pytest.approx(
        -np.log(believed[0]).mean() - np.log1p(-believed[1]).mean()
    )


def test_metrics_accumulated_over_uneven_batches_match_the_whole_split():
    kinds = {"image": Kind.INPUT, "label": Kind.LABEL}
    schema = making.schema(
        kinds=kinds, size=(4, 4), classes=("a", "b", "c"), class_counts=(1, 1, 1)
    )
    task = tasks.Classify(schema=schema, model=models.SmallResNet(widths=(2,)), **GOAL)
    true, predicted, loss = np.random.default_rng(0).integers(3, size=(3, 50))
    scores = {"label": true, "predicted": predicted, "loss": loss, "in_top5": true > 0}
    parts = [{k: v[rows] for k, v in scores.items()} for rows in np.split(np.arange(50), [1, 40])]
    own = task.build_metrics()
    found = compute_metrics(own, [sum(metric.measure(part) for part in parts) for metric in own])
    assert found["accuracy"] == np.mean(true == predicted)
    assert found["loss"] == loss.mean()
    assert found["class_accuracy/b"] == np.mean(predicted[true == 1] == 1)


def test_the_direction_of_an_objective_comes_from_its_metric():
    higher = ["val/accuracy", "class_accuracy/loss", "val/psnr", "val/my_accuracy"]
    assert {infer_direction(name) for name in higher} == {"maximize"}
    assert {infer_direction(name) for name in ("val/loss", "val/nme", "val/swd")} == {"minimize"}

    class Scored(tasks.Restore):
        def build_metrics(self):
            return [Mean("sharpness", "maximize")]

    schema = making.schema(kinds={"input": Kind.INPUT, "target": Kind.TARGET}, size=(8, 8))
    for given in (None, infer_direction("val/sharpness")):
        task = Scored(
            schema=schema, model=models.Restorer(), objective="val/sharpness", direction=given
        )
        assert task.direction == "maximize"


def in_batches(metric, scores):
    parts = [{k: v[rows] for k, v in scores.items()} for rows in np.split(np.arange(60), [7, 8])]
    return metric.compute(functools.reduce(operator.add, map(metric.measure, parts)))


def test_class_tag_and_value_metrics_match_scikit_learn():
    random = np.random.default_rng(0)
    true, predicted = random.integers(4, size=60), random.integers(1, 5, size=60)
    scores, names = {"label": true, "predicted": predicted}, list("abcdef")
    assert in_batches(BalancedAccuracy(names), scores) == pytest.approx(
        sklearn.recall_score(true, predicted, labels=range(4), average="macro")
    )
    assert in_batches(MacroF1(names), scores) == pytest.approx(
        sklearn.f1_score(true, predicted, average="macro")
    )
    tags, probabilities = random.random((60, 3)) < [0.1, 0.5, 0.8], random.random((60, 3)).round(1)
    scores = {"tags": np.float32(tags), "probabilities": probabilities}
    scores["predicted"] = probabilities > 0.5
    assert in_batches(MeanAveragePrecision(), scores) == pytest.approx(
        sklearn.average_precision_score(tags, probabilities)
    )
    for metric, average in ((F1(), "macro"), (MicroF1(), "micro")):
        assert in_batches(metric, scores) == pytest.approx(
            sklearn.f1_score(tags, probabilities > 0.5, average=average)
        )
    each = sklearn.f1_score(tags, probabilities > 0.5, average=None)
    assert list(TagF1("abc").compute(F1().measure(scores)).values()) == pytest.approx(each)
    precision = TagAveragePrecision("abc")
    each = sklearn.average_precision_score(tags, probabilities, average=None)
    assert list(precision.compute(precision.measure(scores)).values()) == pytest.approx(each)
    values, guesses = random.normal([5000, 0], [30, 1], (2, 60, 2))
    scores = {"value": values, "predicted": guesses}
    assert in_batches(R2("ab"), scores)["r2"] == pytest.approx(sklearn.r2_score(values, guesses))
    assert in_batches(MeanAbsoluteError("ab"), scores)["mae"] == pytest.approx(
        sklearn.mean_absolute_error(values, guesses)
    )


def test_missing_points_count_in_neither_the_error_nor_its_gradient():
    schema = pipelines.load("dataset=landmarks").schema
    task = tasks.Landmarks(schema=schema, model=models.SmallResNet(widths=(2,)), **GOAL)
    true = np.random.default_rng(0).random((1, 68, 2), np.float32)
    true[:, [36, 45]] = [[0.3, 0.4], [0.6, 0.8]]
    predicted = tf.Variable(true + np.float32([0.03, 0.04]))
    true[:, :10] = np.nan
    with tf.GradientTape() as tape:
        error = task.score({"points": true}, {"points": predicted})["nme"]
    moved = np.abs(tape.gradient(error, predicted)).sum(axis=(0, 2))
    assert (float(error[0]), moved[:10].max(), moved[10:].min() > 0) == (
        pytest.approx(0.1),
        0,
        True,
    )
