"""Test-time augmentation and alternating flips."""

import numpy as np
import pytest

import pipelines
from pipelines.config.composing import compose
from pipelines.runs.experiment import Experiment
from tests import making
from tests.driving import TINY, joined


@pytest.mark.parametrize("views", ["false", "flip", "true"])
def test_the_logits_are_the_mean_over_the_views(views):
    experiment = Experiment(compose([*TINY, f"task.tta={views}"]))
    task = experiment.build_task(experiment.load_data().schema)
    images = making.noise(3, 32, 32, 3).astype(np.float32) / 255
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    shown = (
        [images, images, padded[:, 2:, 2:], padded[:, :-2, :-2]] if views == "true" else [images]
    )
    shown += [each[:, :, ::-1] for each in shown if views != "false"]
    expected = np.mean([task.network(each) for each in shown], axis=0)
    np.testing.assert_allclose(task.predict({"image": images})["logits"], expected, atol=1e-6)


def test_each_example_is_flipped_in_every_other_epoch(tmp_path):
    root = f"dataset.root={making.cifar(tmp_path)}"
    pipe = pipelines.load(root, "aug=alternating", "aug.shift=null", "batch_size=16")
    found, plain = (joined(pipe.batches("train", epochs=3, augment=each)) for each in (True, False))
    is_mirrored = (found["image"] == plain["image"][:, :, ::-1]).all(axis=(1, 2, 3))
    first, second, third = is_mirrored[np.argsort(found["index"], kind="stable")].reshape(40, 3).T
    assert (first != second).all()
    assert (first == third).all()
    assert 10 < first.sum() < 30
