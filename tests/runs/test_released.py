"""Runs that earlier releases saved, in tests/released, open whole."""

import json
import shutil

import numpy as np
import pytest

import pipelines
from pipelines.config import saved as saved_config
from pipelines.tracking.run_folder import RunFolder
from tests import making
from tests.driving import PROJECT, command, history, refusal, results, rows_of

pytestmark = pytest.mark.slow
RELEASED = PROJECT / "tests/released"
RUNS = sorted(path.parent for path in RELEASED.glob("*/*/run.json"))


def scored(run, output, *overrides):
    command("mistakes", f"run={run}", f"output={output}", *overrides)
    return paths(output)


def paths(folder):
    return sorted(row["path"] for row in rows_of(folder / "mistakes.csv"))


@pytest.mark.parametrize("saved", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_run_has_its_metrics_and_its_val_and_goes_on(saved, tmp_path, capsys):
    run, is_own = shutil.copytree(saved, tmp_path / "run"), saved.name.startswith("own_")
    data = [f"dataset.root={making.leaky_table(tmp_path / 'data')}"] if is_own else []
    if (saved / "outputs.json").exists():  # its images are antialiased now, so its scores differ
        model = pipelines.open_run(run).model
        assert "Its pixels, and so its scores, may differ" in capsys.readouterr().err
        images = np.random.RandomState(0).randn(2, *model.input_shape[1:]).astype("float32")
        expected = json.loads((saved / "outputs.json").read_text())
        np.testing.assert_allclose(np.ravel(model(images)[0])[:10], expected, rtol=1e-3, atol=1e-5)
    else:
        again, expected = pipelines.open_run(run).evaluate(*data), results(saved)["metrics"]
        is_whole_now = "decoded at a smaller scale" in capsys.readouterr().err
        close = pytest.approx(expected, rel=0.02 if is_whole_now else 1e-3)
        assert {name: again[name] for name in expected} == close
    command("train", f"resume={run}", "trainer.max_steps=4", *data)
    assert [line["step"] for line in history(run)] == [3, 4]
    if (saved / "mistakes.csv").exists():
        assert paths(run) == paths(saved)


def test_it_takes_a_newer_setting_and_keeps_its_precision_under_auto(tmp_path):
    run = shutil.copytree(RELEASED / "format_2/own_patients", tmp_path / "run")
    folder = RunFolder(run)
    old, new = (
        saved_config.read_config(folder),
        saved_config.read_config(folder, ["loader.workers=2"]),
    )
    new["trainer"]["precision"] = "auto"
    continued = saved_config.continued(old, new, ["loader.workers=2"])
    assert (continued["trainer"]["precision"], continued["loader"]["workers"]) == ("float32", 2)


def test_it_keeps_its_val_when_a_label_is_corrected(tmp_path, capsys):
    saved, root = RELEASED / "format_2/own_patients", making.leaky_table(tmp_path / "data")
    run = shutil.copytree(saved, tmp_path / "run")
    table = root / "train.csv"
    table.write_text(table.read_text().replace("20.bmp,a", "20.bmp,b"))
    assert scored(run, tmp_path / "out", f"dataset.root={root}") == paths(saved)
    longer = (f"resume={run}", "trainer.max_steps=4", f"dataset.root={root}")
    assert "not what this run began with" in refusal(capsys, "train", *longer)
