"""Run folders that an earlier release wrote, in tests/released, still open whole."""

import json
import shutil

import pytest

from tests.driving import PROJECT, command, history, results

pytestmark = pytest.mark.slow
RUNS = sorted(PROJECT.glob("tests/released/*/*"))


@pytest.mark.parametrize("saved", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_it_has_its_metrics_and_goes_on(saved, tmp_path):
    run = shutil.copytree(saved, tmp_path / "run")
    command("evaluate", f"run={run}", f"output={tmp_path / 'again'}")
    again = json.loads((tmp_path / "again/evaluation.json").read_text())["metrics"]
    assert again == pytest.approx(results(saved)["metrics"], rel=1e-3)
    command("train", f"resume={run}", "trainer.max_steps=4")
    assert [line["step"] for line in history(run)] == [3, 4]
