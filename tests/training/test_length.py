"""A run's length can follow the size of its data, or the clock."""

import json

import pytest

from pipelines import UserError
from pipelines.config import saved
from pipelines.config.composing import compose
from pipelines.runs.experiment import Experiment
from pipelines.training import speed
from pipelines.training.intervals import count_steps
from pipelines.training.pace import Pace
from tests.driving import TINY, arrays, assert_same, command, results, train


def count(examples, *overrides):
    experiment = Experiment(compose(overrides))
    steps_per_epoch = -(-examples // experiment.settings.batch_size)
    return count_steps(experiment.trainer, steps_per_epoch, examples)


@pytest.mark.parametrize("recipe", ["experiment=detect", "experiment=segment"])
def test_a_recipes_steps_grow_with_the_square_root_of_the_data(recipe):
    assert count(3200, recipe) / count(200, recipe) == pytest.approx(4, rel=0.05)
    assert 300 < count(20, recipe) < count(200, recipe)
    assert count(10**7, recipe) == count(10**7, recipe, "trainer.epochs=1")
    assert count(200, recipe, "trainer.max_steps=7") == 7


def test_the_steps_for_some_minutes_leave_time_for_start_up_and_validation():
    pace = Pace(step_seconds=0.5, validation_seconds=9.7, evaluate_every=100)
    steps = pace.count_steps(minutes=5, elapsed_seconds=40)
    # Four evaluations and the run's end take 64 s, and 5% of the time is held back.
    assert steps * 0.5 + 64 == pytest.approx(0.95 * 260, abs=0.5)
    assert pace.count_steps(minutes=1, elapsed_seconds=90) == 25


def test_a_resume_keeps_a_length_that_was_not_typed_again():
    old = compose(["experiment=segment", "trainer.epochs=10", "trainer.max_steps=1000"])
    resumed = saved.apply_resume_changes(old, compose(["experiment=segment"]), [])
    assert resumed["trainer"] == old["trainer"]

    timed = compose(["trainer.minutes=5"])
    for change in ("trainer.minutes=9", "trainer.epochs=99"):
        with pytest.raises(UserError, match=r"trainer\.minutes"):
            saved.apply_resume_changes(timed, compose(["trainer.minutes=5", change]), [change])


@pytest.mark.slow
def test_a_run_in_minutes_repeats_and_resumes_exactly(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(speed, "MIN_TIMED_SECONDS", 0)
    monkeypatch.setattr(Pace, "count_steps", lambda *_: 23)  # The test must not follow the clock.
    settings = *TINY, "model.dropout=0.3", "trainer.average_decay=0.9", "trainer.checkpoint_every=9"
    timed = train(tmp_path / "timed", *settings, "trainer.max_steps=5", "trainer.minutes=1")
    assert results(timed)["step"] == json.loads((timed / "run.json").read_text())["steps"] == 23
    assert "Training for 23 steps" in (timed / "train.log").read_text()
    assert (timed / "train.log").read_text().count("val/accuracy") == 2  # once, and as the best
    expected = arrays(timed)

    monkeypatch.setattr(Pace, "count_steps", lambda *_: 50)
    assert_same(arrays(train(tmp_path / "again", f"repeat={timed}")), expected)

    (timed / "checkpoints/previous.npz").replace(timed / "checkpoints/last.npz")
    (timed / "checkpoints/best.npz").unlink(missing_ok=True)
    (timed / "results.json").write_text(json.dumps(results(timed) | {"status": "interrupted"}))
    command("train", f"resume={timed}")
    assert_same(arrays(timed), expected)

    command("train", f"resume={timed}", "trainer.max_steps=30")
    assert results(timed)["step"] == 30
