"""Training with the model and the optimizer of experiment=cifar90."""

import numpy as np
import pytest

from tests import making
from tests.driving import arrays, assert_same, command, results, train

pytestmark = pytest.mark.slow


@pytest.fixture
def small(tmp_path):
    data = f"dataset.root={making.cifar(tmp_path / 'data')}"
    return ("experiment=cifar90", data, "model.widths=[8,8]", "batch_size=16")


@pytest.mark.release
def test_the_cifar90_experiment_learns_and_resumes_bit_for_bit(small, tmp_path):
    small += ("schedule=constant", "optimizer.learning_rate=0.05")
    whole = train(tmp_path / "whole", *small, "trainer.max_steps=60")
    assert results(whole)["metrics"]["val/accuracy"] > 0.7
    halves = train(tmp_path / "halves", *small, "trainer.max_steps=30")
    command("train", f"resume={halves}", "trainer.max_steps=60")
    assert_same(arrays(halves), arrays(whole))


@pytest.mark.release
def test_kernels_keep_their_norm_on_two_devices_with_xla_and_a_lower_backbone_rate(small, tmp_path):
    start = train(tmp_path / "start", *small, "trainer.max_steps=1", "optimizer.learning_rate=0")
    ways = ("trainer.strategy=mirrored", "trainer.cpu_devices=2", "trainer.xla=true")
    end = train(tmp_path / "end", *small, *ways, "task.backbone_rate=0.5", "trainer.max_steps=60")
    before, after = (
        [v for v in arrays(run, part="weights").values() if v.ndim == 4] for run in (start, end)
    )
    for old, new in zip(before[1:], after[1:], strict=True):
        assert np.linalg.norm(new) == pytest.approx(np.linalg.norm(old), rel=0.002)
        assert np.linalg.norm(new - old) > 0.2 * np.linalg.norm(old)
