"""Object detection with a trained run: predictions, output files, tiles, exports and mistakes."""

import json

import numpy as np
import pytest
from PIL import Image

import pipelines
from pipelines.core.fields.boxes import compute_iou
from pipelines.inference.evaluation import open_evaluator
from pipelines.inference.trained import TrainedModel
from tests.boxes import by_pycocotools, text
from tests.driving import (
    EACH_TASK,
    command,
    exported,
    joined,
    load,
    refusal,
    rows_of,
    slow_but,
    train,
)
from tests.making import save

CORNERS = ("x0", "y0", "x1", "y1")


@pytest.fixture
def run(runs):
    return pipelines.open_run(runs("detect"))


@pytest.fixture(scope="module")
def paths():
    return sorted(pipelines.load("dataset=image_boxes").data.root.glob("val/images/*"))


def truth_of(paths):
    for at, path in enumerate(paths):
        labels = path.parents[1] / f"labels/{path.stem}.txt"
        for line in labels.read_text().splitlines() if labels.exists() else ():
            label, *box = map(float, line.split())
            centre, sides = np.reshape(box, (2, 2)) * Image.open(path).size
            yield [at, *centre - sides / 2, *centre + sides / 2, label, 0]


def test_predicted_boxes_in_original_pixels_get_the_same_map_as_validation(run, paths):
    found = pipelines.open_run(run.path, "task.threshold=0").predict(paths)
    rows = [
        [at, *box, label, score]
        for at, own in enumerate(found)
        for box, score, label in zip(own["boxes"], own["scores"], own["labels"], strict=True)
    ]
    expected = by_pycocotools(list(truth_of(paths)), rows)
    assert expected["map50"] > 0.4
    assert {k: run.results["metrics"][f"val/{k}"] for k in expected} == pytest.approx(
        expected, abs=1e-3
    )


def test_the_csv_and_coco_files_match_predict_and_load_as_a_dataset(run, paths, tmp_path):
    given, output = (f"run={run.path}", f"input={paths[0].parent}"), tmp_path / "out"
    command("predict", *given, f"output={output}", "overlay=true")
    rows, arrays = rows_of(output / "predictions.csv"), run.predict(paths)
    assert [*rows[0]] == ["path", "class", "score", *CORNERS]
    written = np.float32([[row[k] for k in CORNERS] for row in rows])
    np.testing.assert_allclose(written, np.concatenate([k["boxes"] for k in arrays]), atol=0.01)
    assert Image.open(output / "overlays/000.png").size == (128, 96)
    pipe = load("image_boxes", output, "dataset.val_fraction=0", "aug=none")
    again = joined(pipe.batches("train", epochs=1))
    boxes, labels = (again[k][np.argsort(again["index"])] for k in ("boxes", "box_labels"))
    np.testing.assert_allclose(boxes[labels >= 0] * [128, 96, 128, 96], written, atol=0.02)
    names = np.take(pipe.schema.output_names, labels[labels >= 0])
    assert (len(boxes), names.tolist()) == (32, [row["class"] for row in rows])
    command("predict", *given, f"output={tmp_path}/low", "threshold=0.05")
    low = [float(row["score"]) for row in rows_of(tmp_path / "low/predictions.csv")]
    assert 0.05 <= min(low) < min(float(row["score"]) for row in rows)


def test_tiles_find_each_object_of_a_large_image_once(run, paths):
    lines = [np.hstack([Image.open(path) for path in paths[at : at + 4]]) for at in (0, 4, 8, 12)]
    true = np.array(list(truth_of(paths[:16])))
    true = true[:, 1:5] + np.tile(np.stack([true[:, 0] % 4 * 128, true[:, 0] // 4 * 96], 1), 2)
    [whole], [tiled] = (run.predict(np.vstack(lines), tile=tile) for tile in (None, 128))
    assert (compute_iou(true[:, None], whole["boxes"]) > 0.5).any(axis=1).mean() < 0.2
    assert (compute_iou(true[:, None], tiled["boxes"]) > 0.5).any(axis=1).mean() > 0.6
    is_alike = tiled["labels"][:, None] == tiled["labels"]
    assert np.triu(compute_iou(tiled["boxes"][:, None], tiled["boxes"]) * is_alike, 1).max() <= 0.6


@pytest.mark.slow
def test_with_tta_a_flipped_image_gives_the_flipped_boxes(run, paths):
    image = np.asarray(Image.open(paths[0]).resize((64, 64)))
    for tta in (True, False):
        own = pipelines.open_run(run.path, f"task.tta={tta}", "task.threshold=0")
        one, other = (each["boxes"][0] for each in own.predict([image, image[:, ::-1]]))
        mirrored = [64 - other[2], other[1], 64 - other[0], other[3]]
        assert np.allclose(one, mirrored, atol=0.01) == tta


@pytest.mark.parametrize("format", slow_but(["savedmodel", "onnx", "litert"], ["savedmodel"]))
@pytest.mark.parametrize("tta", slow_but([False, True], [False]))
def test_an_export_gives_the_same_boxes_as_predict(run, paths, tmp_path, format, tta):
    run = pipelines.open_run(run.path, f"task.tta={tta}")
    images = np.array([Image.open(path).resize((64, 48)) for path in paths[:6]])
    images = np.pad(images, [(0, 0), (0, 16), (0, 0), (0, 0)], "reflect")
    found = exported(run.export(tmp_path / "export", format=format), format, images)
    expected = run.predict(list(images))
    assert sum(len(each["labels"]) for each in expected) > 3
    for at, own in enumerate(expected):
        is_box = np.asarray(found["labels"][at]) >= 0
        for name, values in own.items():
            np.testing.assert_allclose(np.asarray(found[name][at])[is_box], values, atol=0.01)


@pytest.mark.slow
def test_a_wrong_label_comes_first_among_the_mistakes(run, paths, tmp_path):
    found = run.predict(paths)
    surest = np.argmax([each["scores"].max(initial=0) for each in found])
    lines = ["image,class,x0,y0,x1,y1"]
    for at, (path, own) in enumerate(zip(paths, found, strict=True)):
        save(tmp_path / f"data/{at}.png", np.asarray(Image.open(path)))
        lines.append(f"{at}.png,,,,,")
        own["labels"][:1] += at == surest
        for box, label in zip(own["boxes"], own["labels"], strict=True):
            lines.append(",".join(map(str, [f"{at}.png", run.classes[label % 3], *box])))
    (tmp_path / "data/boxes.csv").write_text("\n".join(lines))
    command("mistakes", f"run={run.path}", f"dataset.root={tmp_path}/data", f"output={tmp_path}/m")
    first, second, *_ = rows_of(tmp_path / "m/mistakes.csv")
    assert (first["path"], second["answer"]) == (f"{surest}.png", "")
    assert "mislabelled" in first["answer"]
    drawn = {path.name.partition("-")[0] for path in (run.path / "images").iterdir()}
    assert drawn >= {"class_ap", "precision_recall", "confusion_matrix"}


@pytest.mark.slow
def test_folds_trained_with_a_compiled_mosaic_predict_as_an_ensemble(paths, tmp_path, capsys):
    settings = *EACH_TASK["detect"], f"dataset.root={paths[0].parents[2]}", "dataset.folds=2"
    settings += "aug=mosaic", "trainer.xla=true", "loader.augment_on=device"
    settings += (
        "trainer.max_steps=120",
        "trainer.evaluate_every=120",
        "optimizer.learning_rate=0.02",
    )
    for fold in (0, 1):
        train(tmp_path / f"folds/{fold}", *settings, f"dataset.fold={fold}")
    both = pipelines.open_run(tmp_path / "folds", "task.threshold=0")
    found, *alone = (each.predict(paths[:8]) for each in (both, *both.runs))
    for own, *each in zip(found, *alone, strict=True):
        best = [one["scores"][0] for one in each]
        assert max(best) / 2 - 1e-6 <= own["scores"][0] <= np.mean(best) + 1e-6
    assert both.evaluate()["val/map50"] > 0.15
    folder = pipelines.open_run(tmp_path / "folds").export(tmp_path / "export")
    assert "boxes" in json.dumps(json.loads((folder / "export.json").read_text()))
    given = f"run={tmp_path}/folds", f"input={paths[0]}", f"output={tmp_path}/out"
    assert "heatmap" in refusal(capsys, "predict", *given, "heatmap=true")


@pytest.mark.slow
def test_validation_and_predict_agree_on_large_and_odd_sizes(run, paths, tmp_path):
    for at, size in enumerate([(1100, 700), (301, 450), (41, 30)]):
        save(tmp_path / f"images/{at}.jpg", np.asarray(Image.open(paths[0]).resize(size)))
        text(tmp_path / f"labels/{at}.txt", (paths[0].parents[1] / "labels/000.txt").read_text())
    text(tmp_path / "classes.txt", "\n".join(run.classes))
    trained = TrainedModel(run.folder, None, [f"dataset.root={tmp_path}"])
    with open_evaluator([trained], "val") as (evaluator, _):
        shown = evaluator.run(picture_count=3).shown_examples
    lenient = pipelines.open_run(run.path, "task.threshold=0")
    assert len(shown) == 3
    for example, output in shown:
        [found] = lenient.predict(path := tmp_path / example["path"].decode())
        best, size = output["detections"][0], Image.open(path).size
        assert found["scores"][0] == pytest.approx(best[4], abs=1e-4)
        scale = size / (np.multiply(size, 64) // max(size))
        expected = (best[:4] * 64 * np.tile(scale, 2)).clip(0, size * 2)
        np.testing.assert_allclose(found["boxes"][0], expected, atol=0.05)
