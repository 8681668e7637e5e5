"""Training on the cached features of a frozen backbone."""

import re

import numpy as np
import pytest

import pipelines
from pipelines.core import terminal
from pipelines.training.features import FeatureCache
from tests import making
from tests.driving import TINY, arrays, assert_same, command, results, train

pytestmark = pytest.mark.slow
PROBE = (*TINY, "task.backbone_rate=0", "task.cached_views=3", "optimizer.learning_rate=0.02")


@pytest.fixture
def data(tmp_path):
    return f"dataset.root={making.cifar(tmp_path / 'data')}"


@pytest.mark.parametrize(("aug", "counts"), [("none", [53]), ("flip", range(70, 94))])
def test_each_view_goes_through_the_backbone_once(tmp_path, data, monkeypatch, aug, counts):
    made = []
    usual = FeatureCache.__post_init__
    monkeypatch.setattr(FeatureCache, "__post_init__", lambda own: made.append(own) or usual(own))
    run = train(tmp_path / "run", data, *PROBE, f"aug={aug}", "trainer.epochs=12")
    assert len(made[0]._features_by_hash) in counts
    assert results(run)["metrics"]["val/accuracy"] == 1
    # `evaluate` goes through the whole network.
    found = pipelines.open_run(run, checkpoint="last").evaluate()["val/loss"]
    assert found == pytest.approx(results(run)["metrics"]["val/loss"], rel=1e-3)


@pytest.mark.parametrize(("aug", "views"), [("none", 1), ("flip", 3)])
def test_progress_counts_only_the_views_that_take_time(tmp_path, capsys, monkeypatch, aug, views):
    monkeypatch.setattr(terminal, "SECONDS_BETWEEN_LINES", 0)
    settings = "dataset=image_folder", "dataset.size=16", "dataset.limit=24", f"aug={aug}"
    train(tmp_path, *settings, *PROBE, "trainer.max_steps=1")
    lines = re.findall(r"Computing features (\d+/\d+)", capsys.readouterr().err)
    assert lines[-1] == f"{24 * views}/{24 * views}"


def test_a_run_on_cached_features_resumes_bit_for_bit(tmp_path, data):
    settings = (data, *PROBE, "aug=mix", "schedule=constant", "trainer.average_decay=0.9")
    whole = train(tmp_path / "whole", *settings, "schedule.warmup=0", "trainer.max_steps=20")
    part = train(tmp_path / "part", *settings, "schedule.warmup=0", "trainer.max_steps=10")
    command("train", f"resume={part}", "trainer.max_steps=20")
    assert_same(arrays(part), arrays(whole))


def test_fine_tuning_continues_from_a_linear_probe(tmp_path, data):
    probe = train(tmp_path / "probe", data, *PROBE, "trainer.max_steps=20")
    more = (f"init_from={probe}", "init_checkpoint=last", "task.backbone_rate=1")
    tuned = train(tmp_path / "tuned", data, *PROBE, *more, "trainer.max_steps=1")
    before, after = (arrays(each, part="/weights/") for each in (probe, tuned))
    moved = {key.split("/")[2] for key in before if not np.array_equal(before[key], after[key])}
    assert {"stem0", "head"} <= moved
    assert "head_standardized" not in moved
