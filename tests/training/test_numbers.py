"""The trainer's arithmetic, compared with NumPy or with an equivalent configuration."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest
from scipy.special import log_softmax

from pipelines.models import Backbone
from tests import making
from tests.driving import TINY, arrays, assert_same, history, joined, load, refusal, results, train

pytestmark = pytest.mark.slow


@dataclass(frozen=True, kw_only=True)
class Pixels(Backbone):
    """No layers, so that the whole model is softmax regression on the mean colour."""

    def features(self, images):
        return keras.layers.Identity()(images)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return making.cifar(tmp_path_factory.mktemp("cifar"), train=41)


def linear(root):
    own = ("~model.widths", "~model.blocks", "~model.working_size")
    return (f"dataset.root={root}", f"model._target_={__name__}.Pixels", *own, "batch_size=8")


def weights(folder, part="weights"):
    return list(arrays(folder, part=part).values())


@pytest.fixture(scope="module")
def start(root, tmp_path_factory):
    still = ("optimizer.learning_rate=0", "trainer.max_steps=1")
    return weights(train(tmp_path_factory.mktemp("start"), *linear(root), *still))


@pytest.mark.parametrize(
    "way",
    [
        ("optimizer=sgd",),
        ("optimizer=adamw", "trainer.accumulate=2", "trainer.steps_per_call=4"),
        ("optimizer=sgd", "trainer.strategy=mirrored", "trainer.cpu_devices=2", "trainer.xla=true"),
    ],
    ids=["sgd", "adamw-accumulated", "mirrored-xla"],
)
def test_six_steps_match_numpy(root, start, tmp_path, way):
    rate, decay, clip, smoothing = 0.3, 0.1, 0.5, 0.2
    settings = (f"optimizer.learning_rate={rate}", f"optimizer.weight_decay={decay}", "aug=mix")
    settings += (f"trainer.clip_norm={clip}", f"task.label_smoothing={smoothing}")
    settings += ("task.class_weights=[1,3,0.5,1]", "schedule.warmup=0.34", "trainer.max_steps=6")
    train(tmp_path, *linear(root), *way, *settings, "trainer.average_decay=0.25")

    theta = np.vstack(start).astype(float)  # the kernel, over the bias
    average, velocity, square, clipped = theta.copy(), 0, 0, 0
    shares = [0.5, 1, *(0.5 + 0.5 * np.cos(np.pi * np.arange(4) / 4))]
    batches = load("cifar", root, "aug=mix", "batch_size=8").batches("train").as_numpy_iterator()
    for step, (share, batch) in enumerate(zip(shares, batches, strict=False)):
        x = np.c_[batch["image"].mean(axis=(1, 2)), np.ones(8)]
        probabilities, error = np.exp(log_softmax(x @ theta, axis=1)), 0
        own = batch["label_weight"]
        for labels, weight in ((batch["label"], own), (batch["partner_label"], 1 - own)):
            target = np.eye(4)[labels] * (1 - smoothing) + smoothing / 4
            error += (probabilities - target) * (weight * np.array([1, 3, 0.5, 1])[labels])[:, None]
        gradient = x.T @ error / 8
        clipped += np.linalg.norm(gradient) > clip
        gradient *= min(1, clip / np.linalg.norm(gradient))
        theta[:3] *= 1 - rate * share * decay
        if "optimizer=sgd" in way:
            velocity = 0.9 * velocity - rate * share * gradient
            theta += 0.9 * velocity - rate * share * gradient
        else:
            velocity, square = 0.9 * velocity + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            unbiased = np.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
            theta -= rate * share * unbiased * velocity / (np.sqrt(square) + 1e-7)
        average += (1 - min(0.25, (1 + step) / (10 + step))) * (theta - average)
    assert 0 < clipped < 6
    np.testing.assert_allclose(np.vstack(weights(tmp_path)), theta, atol=1e-4)
    np.testing.assert_allclose(np.vstack(weights(tmp_path, "average")), average, atol=1e-4)

    val = joined(load("cifar", root).batches("val"))
    logits = np.c_[val["image"].mean(axis=(1, 2)), np.ones(13)] @ average
    metrics = results(tmp_path)["metrics"]
    assert metrics["val/accuracy"] == np.mean(logits.argmax(axis=1) == val["label"])
    expected = -log_softmax(logits, axis=1)[np.arange(13), val["label"]].mean()
    assert metrics["val/loss"] == pytest.approx(expected, abs=1e-4)
    assert metrics["baseline/accuracy"] == 4 / 13
    assert "val/top5_accuracy" not in metrics  # of four classes


def test_backbone_rate_scales_the_learning_rate_and_zero_freezes_the_backbone(root, tmp_path):
    def after_a_step(name, *overrides):
        one = (f"dataset.root={root}", *TINY, "trainer.max_steps=1")
        return weights(train(tmp_path / name, *one, *overrides))

    slow = after_a_step("slow", "optimizer.learning_rate=0.01")
    mixed = after_a_step("mixed", "optimizer.learning_rate=0.1", "task.backbone_rate=0.1")
    for one, other in zip(slow[:-2], mixed[:-2], strict=True):
        np.testing.assert_allclose(one, other, atol=1e-6)
    assert np.abs(mixed[-1]) == pytest.approx(10 * np.abs(slow[-1]), rel=1e-3)
    start = f"init_from={tmp_path / 'slow'}"
    frozen = after_a_step("frozen", start, "task.backbone_rate=0")
    assert [np.array_equal(a, b) for a, b in zip(slow, frozen, strict=True)] == [True] * 10 + [
        False
    ] * 2
    norms = after_a_step("norms", start, "task.freeze_batch_norm=true")
    assert [np.array_equal(a, b) for a, b in zip(slow, norms, strict=True)][:5] == [False] + [
        True
    ] * 4


def test_early_stopping_keeps_the_best_checkpoint_on_a_held_out_split(root, tmp_path, capsys):
    worsening = (
        "task.objective=val/loss",
        "task.direction=maximize",
        "optimizer.learning_rate=0.1",
    )
    train(tmp_path, *linear(root), *worsening, "trainer.patience=2", "trainer.epochs=50")
    found = results(tmp_path)
    assert (found["status"], found["step"], found["best"]["step"]) == ("finished", 15, 5)
    assert found["best"]["metrics"]["val/loss"] == history(tmp_path)[0]["val/loss"]
    assert arrays(tmp_path, "best")["model/optimizer/iteration"] == 5
    assert "val is 0.1 of train" in capsys.readouterr().err


def test_divergence_stops_the_run_and_keeps_a_good_checkpoint(root, tmp_path, capsys):
    wild = ("optimizer=sgd", "optimizer.learning_rate=1e12", "trainer.checkpoint_every=1")
    message = refusal(
        capsys, "train", f"hydra.run.dir={tmp_path}", "logger=none", *linear(root), *wild
    )
    assert "not finite" in message
    assert results(tmp_path)["status"] == "failed"
    assert all(np.isfinite(array).all() for array in weights(tmp_path))


def test_steps_per_call_does_not_change_the_result(root, tmp_path):
    run = (f"dataset.root={root}", *TINY, "model.dropout=0.5", "trainer.epochs=2")
    one, five = (train(tmp_path / str(n), *run, f"trainer.steps_per_call={n}") for n in (1, 5))
    assert_same(arrays(one), arrays(five))
    assert history(one) == history(five)


def test_the_debug_presets_overfit_run_eagerly_and_write_a_profile(root, tmp_path):
    run = (f"dataset.root={root}", *TINY, "task.label_smoothing=0")
    fitted = history(
        train(tmp_path / "overfit", *run, "debug=overfit", "optimizer.learning_rate=0.1")
    )
    assert fitted[-1]["train/loss"] < 0.02 < 0.5 < fitted[0]["train/loss"]
    eager = train(tmp_path / "eager", *run, "debug=eager")
    traced = train(tmp_path / "profile", *run, "debug=profile", "trainer.max_steps=3")
    assert history(eager)[0]["train/loss"] == pytest.approx(
        history(traced)[0]["train/loss"], abs=1e-4
    )
    assert next(traced.glob("profile/**/*.xplane.pb")).stat().st_size > 1000
