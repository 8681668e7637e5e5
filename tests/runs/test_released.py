"""What an earlier release gave, pinned in tests/released, is still given."""

import json
import shutil

import pytest
import yaml

from tests.driving import PROJECT, command, history, results
from tests.released import pins

RELEASE = PROJECT / "tests/released/format_1"
RUNS = sorted(path.parent for path in PROJECT.glob("tests/released/*/*/run.json"))


@pytest.mark.slow
@pytest.mark.parametrize("saved", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_run_has_its_metrics_and_goes_on(saved, tmp_path):
    run = shutil.copytree(saved, tmp_path / "run")
    command("evaluate", f"run={run}", f"output={tmp_path / 'again'}")
    again = json.loads((tmp_path / "again/evaluation.json").read_text())["metrics"]
    expected = results(saved)["metrics"]
    assert {name: again[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    command("train", f"resume={run}", "trainer.max_steps=4")
    assert [line["step"] for line in history(run)] == [3, 4]


@pytest.mark.slow
@pytest.mark.parametrize("dataset", pins.SIZES)
def test_batches_are_unchanged(dataset):
    pinned = json.loads((RELEASE / "batches.json").read_text())
    for preset in [*pins.PRESETS, "val"]:
        found, expected = (
            pins.batch_pins(dataset, preset, "dataset.antialias=false"),
            pinned[f"{dataset} {preset}"],
        )
        assert found["projections"] == pytest.approx(expected["projections"], abs=0.02), preset
        if pins.processor() == pinned["processor"]:
            assert found["sha256"] == expected["sha256"], preset


def assert_kept(file, found):
    for name, words in yaml.safe_load((RELEASE / file).read_text()).items():
        assert set(words.split()) <= {*found[name].split(), *found.get("every choice", "").split()}


def test_public_names_keep_their_arguments():
    assert_kept("names.yaml", pins.public_names())


@pytest.mark.slow
def test_every_choice_keeps_its_settings():
    assert_kept("keys.yaml", pins.config_keys())
