"""Runs that earlier releases saved, in tests/released, still evaluate, resume and export."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import pipelines
from pipelines.config import saved as saved_config
from pipelines.tracking.run_folder import RunFolder
from tests import making, released_data
from tests.driving import PROJECT, command, exported, history, refusal, results, rows_of, slow_but

RELEASED = PROJECT / "tests/released"
RUNS = sorted(str(path.parent.relative_to(RELEASED)) for path in RELEASED.glob("*/*/run.json"))
EXPORTS = [
    ("classifier", "savedmodel"),
    ("classifier", "litert"),
    ("detector", "onnx"),
    ("detector", "litert"),
    ("raster", "onnx"),
]


def copied(name, tmp_path):
    """Returns a copy of the run, and the overrides that lead to its data."""
    run, kind = shutil.copytree(RELEASED / name, tmp_path / "run"), name.partition("/")[2]
    if not kind.startswith("own_"):
        return run, []
    return run, [f"dataset.root={released_data.write(kind[4:], tmp_path / 'data')}"]


def scored(run, output, *overrides):
    command("mistakes", f"run={run}", f"output={output}", *overrides)
    return paths(output)


def paths(folder):
    return sorted(row["path"] for row in rows_of(folder / "mistakes.csv"))


@pytest.mark.parametrize("name", slow_but(RUNS, ["format_3/own_copies"]))
def test_a_released_run_reproduces_its_metrics_keeps_its_val_and_resumes(name, tmp_path, capsys):
    saved, (run, data) = RELEASED / name, copied(name, tmp_path)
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
    steps = [line["step"] for line in history(saved)]
    command("train", f"resume={run}", f"trainer.max_steps={steps[-1] + 1}", *data)
    assert [line["step"] for line in history(run)] == [*steps, steps[-1] + 1]
    if (saved / "mistakes.csv").exists():
        assert paths(run) == paths(saved)
    if (saved / "next_step.json").exists():  # The release itself took this step too.
        expected = json.loads((saved / "next_step.json").read_text())
        assert {key: history(run)[-1][key] for key in expected} == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "format"), EXPORTS)
def test_a_released_export_agrees_with_what_its_run_predicts_now(name, format):
    run = pipelines.open_run(RELEASED / "format_3" / name)
    images = images_for(name)
    served = exported(run.path / "export", format, images)
    predictions = run.predict(list(images))
    assert any(np.ptp(next(iter(outputs.values())), axis=None) for outputs in predictions[:1])
    for number, outputs in enumerate(predictions):
        for output, expected in outputs.items():
            values = np.asarray(served[output][number])[: len(expected)]  # Padding comes last.
            np.testing.assert_allclose(values, expected, atol=1e-3)


def images_for(name):
    """Return images at the size of the run's frame, so that neither side has to resize them."""
    if name == "raster":
        root = pipelines.load("dataset=satellite").data.root
        paths = sorted(root.glob("val/images/*"))[:4]
        return np.float32([tifffile.imread(path) for path in paths])
    if name == "classifier":
        return np.array([making.smooth(16, 16, seed) for seed in range(4)])
    paths = sorted(pipelines.load("dataset=image_boxes").data.root.glob("val/images/*"))[:4]
    return np.array([Image.open(path).resize((64, 64)) for path in paths])


@pytest.mark.slow
def test_another_format_can_be_added_to_a_released_export(tmp_path):
    run, _ = copied("format_3/classifier", tmp_path)
    before = (run / "export/model.tflite").read_bytes()
    folder = pipelines.open_run(run).export(run / "export", format="onnx")
    formats = json.loads((folder / "export.json").read_text())["formats"]
    assert formats.keys() == {"savedmodel", "litert", "onnx"}
    assert (folder / "model.tflite").read_bytes() == before


def test_a_released_run_does_not_resume_with_swapped_class_names(tmp_path, capsys):
    run, data = copied("format_3/own_polygons", tmp_path)
    (tmp_path / "data/classes.txt").write_text("dog\ncat")
    message = refusal(capsys, "train", f"resume={run}", "trainer.max_steps=4", *data)
    assert "not what this run began with" in message


def test_a_released_run_accepts_a_newer_setting_and_keeps_its_precision_under_auto(tmp_path):
    run = shutil.copytree(RELEASED / "format_2/own_patients", tmp_path / "run")
    folder = RunFolder(run)
    old, new = (
        saved_config.read_config(folder),
        saved_config.read_config(folder, ["loader.workers=2"]),
    )
    new["trainer"]["precision"] = "auto"
    continued = saved_config.apply_resume_changes(old, new, ["loader.workers=2"])
    assert (continued["trainer"]["precision"], continued["loader"]["workers"]) == ("float32", 2)


def test_a_released_run_keeps_its_val_when_a_label_is_corrected(tmp_path, capsys):
    saved, root = RELEASED / "format_2/own_patients", making.leaky_table(tmp_path / "data")
    run = shutil.copytree(saved, tmp_path / "run")
    table = root / "train.csv"
    table.write_text(table.read_text().replace("20.bmp,a", "20.bmp,b"))
    assert scored(run, tmp_path / "out", f"dataset.root={root}") == paths(saved)
    longer = (f"resume={run}", "trainer.max_steps=4", f"dataset.root={root}")
    assert "not what this run began with" in refusal(capsys, "train", *longer)
