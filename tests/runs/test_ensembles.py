"""Ensembles: several runs whose predictions are averaged."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import accuracy_score, f1_score

import pipelines
from pipelines import UserError
from pipelines.metrics import thresholds
from pipelines.tracking.run_folder import RunFolder
from tests import making
from tests.driving import EACH_TASK, TINY, command, refusal, rows_of, train

pytestmark = pytest.mark.slow
QUICK = (*TINY, "dataset=image_table", "dataset.size=16", "aug=none", "trainer.max_steps=12")


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Two folds at a rate that learns, and two at one that does not."""
    place = tmp_path_factory.mktemp("ensembles")
    making.competition(place / "data")
    data = (*QUICK, f"dataset.root={place}/data", "dataset.label_column=kind", "dataset.folds=2")
    for rate, fold in ((0.02, 0), (0.02, 1), (0, 0), (0, 1)):
        own = f"optimizer.learning_rate={rate}", f"dataset.fold={fold}"
        train(place / f"sweep/{rate}-{fold}", *data, *own)
    return place


def probabilities(runs, images):
    return np.array([each["probabilities"] for each in pipelines.open_run(runs).predict(images)])


def test_a_sweep_averages_the_runs_with_the_best_settings_and_logs_which(place, tmp_path, capsys):
    images = place / "data/test_images"
    alone = [probabilities(place / f"sweep/0.02-{fold}", images) for fold in range(2)]
    assert np.abs(alone[0] - alone[1]).max() > 0.01
    command("predict", f"run={place}/sweep", f"input={images}", f"output={tmp_path}/out")
    assert "of 2 settings: optimizer.learning_rate=0.02" in capsys.readouterr().err
    found = [float(row["probability_1"]) for row in rows_of(tmp_path / "out/predictions.csv")]
    np.testing.assert_allclose(found, np.mean(alone, axis=0).max(axis=1), atol=1e-5)
    both = f"run=[{place}/sweep/0.02-0,{place}/sweep/0.02-1]"
    assert "Give output=FOLDER" in refusal(capsys, "export", both)
    command("export", both, "format=onnx", f"output={tmp_path}/export")
    pixels = np.stack([np.asarray(Image.open(each)) for each in sorted(images.iterdir())])
    session = onnxruntime.InferenceSession(tmp_path / "export/model.onnx")
    np.testing.assert_allclose(
        session.run(None, {"images": pixels})[0], np.mean(alone, 0), atol=1e-4
    )


def test_report_and_evaluate_score_each_example_out_of_fold(place, tmp_path, capsys):
    command("report", f"run={place}/sweep", f"output={tmp_path}")
    rows = [row for row in rows_of(tmp_path / "out_of_fold.csv") if "0.02" in row["settings"]]
    assert sorted(row["id"] for row in rows) == [f"{number:04d}" for number in range(90)]
    assert all(row["path"] == f"train_images/{row['id']}.png" for row in rows)
    names = ["blue", "green", "red"]
    each = np.array([[float(row[f"probability_{name}"]) for name in names] for row in rows])
    assert [names[at] for at in each.argmax(axis=1)] == [row["predicted"] for row in rows]
    true = [row["label"] for row in rows]
    accuracy = accuracy_score(true, [row["predicted"] for row in rows])
    loss = -np.log(each[range(90), list(map(names.index, true))]).mean()
    pooled = capsys.readouterr().out.partition("out of fold, pooled")[2]
    assert f"{accuracy:.4g}" in pooled
    assert f"{loss:.4g}" in pooled
    found = pipelines.open_run(place / "sweep").evaluate()
    assert (found["val/accuracy"], found["val/loss"]) == pytest.approx((accuracy, loss), rel=1e-4)
    command("mistakes", f"run={place}/sweep", f"output={tmp_path}/mistakes")
    assert len(rows_of(tmp_path / "mistakes/mistakes.csv")) == 90


def test_settings_that_finished_fewer_folds_are_not_chosen(place, tmp_path):
    sweep = shutil.copytree(place / "sweep", tmp_path / "sweep")
    RunFolder(sweep / "0.02-1").update_results(status="failed")
    assert [each.path.name for each in pipelines.open_run(sweep).runs] == ["0-0", "0-1"]


def test_a_fold_cannot_start_from_a_run_that_trained_on_its_val(place, tmp_path, capsys):
    data = (*QUICK, f"dataset.root={place}/data", "dataset.label_column=kind", "dataset.fold=1")
    earlier = f"init_from={place}/sweep/0.02-0"
    words = ("train", *data, earlier, "logger=none", f"hydra.run.dir={tmp_path}/refused")
    assert "trained on all 45" in refusal(capsys, *words, "dataset.folds=2")
    run = train(tmp_path / "run", *data, earlier, "dataset.folds=3")
    found, unseen = (rows_of(each / "predictions.csv") for each in (run, place / "sweep/0.02-0"))
    assert set() < {row["path"] for row in found} < {row["path"] for row in unseen}


def test_runs_with_different_sizes_and_normalizations_are_preprocessed_separately(place, tmp_path):
    data = (f"dataset.root={place}/data", "dataset.label_column=kind", "dataset.folds=2")
    other = ("dataset.size=12", "dataset.normalization=signed", "model.widths=[6]")
    runs = [place / "sweep/0.02-0", train(tmp_path / "run", *QUICK, *data, *other)]
    rows = rows_of(runs[0] / "predictions.csv")
    images = [place / "data" / row["path"] for row in rows]
    expected = np.mean([probabilities(each, images) for each in runs], axis=0)
    np.testing.assert_allclose(probabilities(runs, images), expected, atol=1e-5)
    both = pipelines.open_run(runs)
    slots = [both.classes.index(row["label"]) for row in rows]
    loss = -np.log(expected[range(len(rows)), slots]).mean()
    assert both.evaluate()["val/loss"] == pytest.approx(loss, rel=1e-4)
    serve = tf.saved_model.load(str(both.export(tmp_path / "out"))).signatures["serving_default"]
    served = serve(images=np.asarray(Image.open(images[0]))[None])["probabilities"]
    np.testing.assert_allclose(served[0], expected[0], atol=0.01)
    with pytest.raises(UserError, match="resize or crop their images differently"):
        both.export(tmp_path / "onnx", format="onnx")


def test_linear_probe_folds_share_a_backbone_and_tune_thresholds_together(place, tmp_path):
    data = (*QUICK, f"dataset.root={place}/data", "task=multilabel", "dataset.folds=2")
    probe = ("task.backbone_rate=0", "task.cached_views=1", "optimizer.learning_rate=0.003")
    for fold in range(2):
        train(tmp_path / f"sweep/{fold}", *data, *probe, f"dataset.fold={fold}")
    sweep, images = pipelines.open_run(tmp_path / "sweep"), place / "data/test_images"
    expected = np.mean([probabilities(each.path, images) for each in sweep.runs], axis=0)
    found = sweep.predict(images)
    np.testing.assert_allclose([each["probabilities"] for each in found], expected, atol=1e-5)
    parts = [each.folder.read_scores() for each in sweep.runs]
    tags, own, predicted = (
        np.concatenate([part[name] for part in parts])
        for name in ("tags", "probabilities", "predicted")
    )
    about = json.loads((sweep.export(format="litert") / "export.json").read_text())
    np.testing.assert_allclose(about["thresholds"], thresholds.tune_thresholds(tags, own))
    wanted = thresholds.apply_thresholds(expected, np.array(about["thresholds"]), at_least_one=True)
    np.testing.assert_array_equal([each["tags"] for each in found], wanted)
    stems = [each for each in sweep.load().graph.serve.variables if "stem0/kernel" in each.name]
    assert len(stems) == 1
    command("report", f"run={sweep.path}")
    expected = f1_score(tags, predicted, average="micro")
    assert f">{expected:.4g}</td>" in (sweep.path / "report.html").read_text()


@pytest.mark.parametrize("task", ["regress", "landmarks", "restore", "segment"])
def test_regression_landmark_and_dense_runs_can_be_averaged(runs, tmp_path, task):
    other = train(tmp_path / "other", *EACH_TASK[task], "seed=1", "trainer.max_steps=2")
    image = making.smooth(32, 48)
    [one], [two], [both] = (
        pipelines.open_run(each).predict(image) for each in (runs(task), other, [runs(task), other])
    )
    [(key, found)] = both.items()
    assert not np.array_equal(one[key], two[key])
    if task == "segment":
        agree = one[key] == two[key]
        np.testing.assert_array_equal(found[agree], one[key][agree])
    else:
        gaps = np.abs(found - (one[key] / 2 + two[key] / 2))
        assert np.median(gaps) <= (0.5 if task == "restore" else 1e-4)


def test_incompatible_runs_are_rejected(runs, place, tmp_path):
    with pytest.raises(UserError, match="differ in their classes"):
        pipelines.open_run([runs("classify"), place / "sweep/0-0"]).predict(making.noise(8, 8, 3))
    shutil.copytree(runs("gan"), tmp_path / "gan")
    with pytest.raises(UserError, match="generate images cannot be averaged"):
        pipelines.open_run([runs("gan"), tmp_path / "gan"]).predict()
    shutil.copytree(runs("classify"), tmp_path / "classify")
    with pytest.raises(UserError, match="no score in common"):
        pipelines.open_run(tmp_path)
