"""Every task's mistakes, overlays, and exports to ONNX and LiteRT."""

import json
import re
import shutil
import sys

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from scipy.ndimage import binary_dilation

import pipelines
from pipelines.transforms import Draw
from tests import making
from tests.driving import (
    EACH_TASK,
    SMALL,
    before_a_release,
    command,
    process,
    refusal,
    results,
    rows_of,
    train,
)

# Each runtime alone, fed as export.json says.
RUNTIMES = """
import json, sys, numpy as np
sys.modules["tensorflow"] = sys.modules["pipelines"] = None
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
for folder in sys.argv[1:]:
    inputs = dict(np.load(folder + "/in.npz"))
    formats = json.load(open(folder + "/export.json"))["formats"]
    session = onnxruntime.InferenceSession(folder + "/model.onnx")
    names = list(formats["onnx"]["outputs"])
    np.savez(folder + "/onnx.npz", **dict(zip(names, session.run(names, inputs))))
    runner = Interpreter(folder + "/model.tflite").get_signature_runner()
    np.savez(folder + "/litert.npz", **runner(**inputs))
"""


def mistakes(run, folder, *options):
    command("mistakes", f"run={run}", f"output={folder}", *options)
    return rows_of(folder / "mistakes.csv"), (folder / "mistakes.html").read_text()


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("multilabel", "loss"),
        ("regress", "mae"),
        ("restore", "psnr"),
        ("landmarks", "nme"),
        ("glyph", "l1"),
    ],
)
def test_mistakes_are_sorted_worst_first_and_average_to_the_metric(runs, tmp_path, task, metric):
    rows, page = mistakes(runs(task), tmp_path)
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=metric != "psnr")
    assert np.mean(scores) == pytest.approx(results(runs(task))["metrics"][f"val/{metric}"], 1e-5)
    assert sorted(int(row["index"]) for row in rows) == list(range(len(rows)))
    assert rows == rows_of(runs(task) / "mistakes.csv")
    assert len(rows_of(runs(task) / "predictions.csv")) == len(rows)
    assert f"(index {rows[0]['index']})" in page.split("<figure")[1]


def test_a_segmentation_mistake_names_the_most_confused_class_pair(runs, tmp_path):
    worst = mistakes(runs("segment"), tmp_path)[0][0]
    run, pipe = pipelines.open_run(runs("segment")), pipelines.load("dataset=image_masks")
    true = pipe.data.load(pipe.data.splits["val"][int(worst["index"])])["mask"]
    found = run.predict(pipe.data.root / worst["path"])[0]["mask"]
    wrong = (true != found) & (true != 255)
    pairs, counts = np.unique([true[wrong], found[wrong]], axis=1, return_counts=True)
    assert [worst["truth"], worst["answer"]] == [run.classes[i] for i in pairs[:, counts.argmax()]]
    assert float(worst["score"]) == pytest.approx(wrong.sum() / (true != 255).sum(), abs=1e-3)


@pytest.mark.slow
def test_wrong_labels_rank_first_and_class_names_are_escaped(tmp_path):
    root = making.cifar(tmp_path / "data", train=400, test=400)
    (root / "batches.meta.txt").write_text('=1+1\n</script><b>\n"a" & b\nplain\n')
    records = np.fromfile(root / "test_batch.bin", np.uint8).reshape(400, -1)
    changed = np.random.default_rng(0).choice(400, 20, replace=False)
    records[changed, 0] = (records[changed, 0] + 2) % 4
    records.tofile(root / "test_batch.bin")
    run = train(
        tmp_path / "run",
        f"dataset.root={root}",
        *SMALL["cifar"],
        "aug=none",
        "batch_size=32",
        "optimizer.learning_rate=0.03",
    )
    rows, page = mistakes(run, tmp_path / "val")
    assert {int(row["index"]) for row in rows[:20]} == set(changed)
    assert {row["truth"] for row in rows} == {"'=1+1", "</script><b>", '"a" & b', "plain"}
    # The page has two scripts of its own, and a class's name must not end a third.
    assert (page.count("<script>"), page.count("</script>"), page.count("<figure")) == (2, 2, 20)
    assert sum(map(int, re.findall(r"<b>(\d+)</b></button>", page))) == 20
    assert len(mistakes(run, tmp_path / "train", "split=train")[0]) == 400


def test_a_gan_rejects_mistakes_and_overlays(runs, tmp_path, capsys):
    assert "no mistakes" in refusal(capsys, "mistakes", f"run={runs('gan')}")
    asked = (f"run={runs('gan')}", f"output={tmp_path}", "overlay=true")
    assert "draws on input images" in refusal(capsys, "predict", *asked)


def test_overlays_are_drawn_on_the_original_images(runs, tmp_path):
    image = making.save(tmp_path / "in/a.png", np.full((90, 120, 3), (0, 0, 200), np.uint8))
    for task in ("landmarks", "segment"):
        command(
            "predict",
            f"run={runs(task)}",
            f"input={image}",
            f"output={tmp_path / task}",
            "overlay=true",
        )
    [row] = rows_of(tmp_path / "landmarks/predictions.csv")
    drawn = Image.open(tmp_path / "landmarks" / row["overlay"])
    points = [tuple(int(float(row[f"{axis}{i}"])) for axis in "xy") for i in range(68)]
    assert {drawn.getpixel(point) for point in points} == {(255, 51, 85)}
    assert (drawn.size, drawn.getpixel((0, 0))) == ((120, 90), (0, 0, 200))
    mask, drawn = (
        np.asarray(Image.open(tmp_path / f"segment/{k}a.png")) for k in ("", "overlays/")
    )
    is_marked = (drawn != (0, 0, 200)).any(axis=2)
    np.testing.assert_array_equal(is_marked, binary_dilation(mask, np.ones((3, 3))))


def by_the_steps(image, steps):
    """With Pillow alone, for the steps that shrink a photograph."""
    picture = Image.fromarray(image)
    for step in steps:
        if step["step"] == "ResizeKeepingAspect":
            size = [side * step["amount"] // min(picture.size) for side in picture.size]
            picture = picture.resize(size, Image.Resampling.BILINEAR)
        else:
            left, top = ((side - step["size"][0]) // 2 for side in picture.size)
            picture = picture.crop((left, top, left + step["size"][1], top + step["size"][0]))
    return np.asarray(picture)


@pytest.mark.slow
def test_every_task_runs_in_onnxruntime_and_litert_without_tensorflow(runs, tmp_path):
    photo, expected = making.smooth(37, 53), {}
    images = {"classify": making.smooth(32, 32), "landmarks": making.smooth(24, 24)[..., :1]}
    images["detect"] = making.smooth(64, 64)
    images["glyph"] = making.smooth(16, 16)[..., :1]
    for task in EACH_TASK:
        run, image = pipelines.open_run(runs(task)), images.get(task, photo)
        for name in ("onnx", "litert"):
            run.export(tmp_path / task, format=name)
        steps = json.loads((tmp_path / task / "export.json").read_text())["steps"]
        inputs = {
            "images": (by_the_steps(image, steps) if task in ("multilabel", "regress") else image)[
                None
            ]
        }
        if task == "gan":
            inputs = {"noise": Draw(0, 0, 1, "samples").normal([8]), "tags": np.eye(1, 6, 2, "f4")}
            [expected[task]] = run.predict(count=1, tags=[2])
        elif task == "glyph":
            assert [step["step"] for step in steps] == ["Resize", "Crop"]
            large = np.pad(image, [(1, 1), (1, 1), (0, 0)])
            inputs["style"], [expected[task]] = (
                np.int32([2]),
                run.predict(large, style=run.classes[2]),
            )
        elif task in ("detect", "instances"):
            graph = run.load().graph
            batch = {name: value[None] for name, value in graph.prepare(image)[0].items()}
            expected[task] = {name: rows[0] for name, rows in graph.run(batch).items()}
            if task == "detect":
                expected[task]["candidates"] = expected[task]["candidates"][:1]
        else:
            [expected[task]] = run.predict(image)
        np.savez(tmp_path / task / "in.npz", **inputs)
    done = process(sys.executable, "-c", RUNTIMES, *(tmp_path / task for task in EACH_TASK))
    assert done.returncode == 0, done.stderr
    for task, prediction in expected.items():
        for runtime in ("onnx", "litert"):
            found = np.load(tmp_path / task / f"{runtime}.npz")
            for name, value in prediction.items():
                allowed = {"image": 1, "value": 0.5}.get(name, 0.01)
                assert (
                    np.mean(np.abs(found[name][0][: len(value)].astype(float) - value) <= allowed)
                    > 0.999
                ), (
                    task,
                    runtime,
                )


@pytest.mark.parametrize("task", before_a_release(EACH_TASK, but=["classify", "landmarks"]))
@pytest.mark.slow
def test_int8_export_reports_the_change_in_the_objective(runs, tmp_path, capsys, task):
    command("export", f"run={runs(task)}", f"output={tmp_path}", "format=litert", "quantize=int8")
    found = json.loads((tmp_path / "export.json").read_text())["formats"]["litert"]["int8"]
    assert found["float32"] == pytest.approx(results(runs(task))["metrics"][found["metric"]], 0.01)
    assert found["int8"] == pytest.approx(found["float32"], 0.1)
    assert f"{found['int8']:.4g} in int8" in capsys.readouterr().err
    tensors = Interpreter(str(tmp_path / "model.tflite")).get_tensor_details()
    assert sum(each["dtype"] == np.int8 and len(each["shape"]) == 4 for each in tensors) > 3


@pytest.mark.release
@pytest.mark.slow
def test_int8_export_keeps_most_of_a_restorers_psnr_gain(tmp_path):
    small = ("model.width=8", "model.blocks=1", "trainer.max_steps=150")
    run = train(tmp_path, "dataset=image_pairs", *small)
    command("export", f"run={run}", "format=litert", "quantize=int8")
    found = json.loads((run / "export/export.json").read_text())["formats"]["litert"]["int8"]
    baseline = results(run)["metrics"]["baseline/psnr"]
    assert found["int8"] - baseline > 0.8 * (found["float32"] - baseline) > 0.5


@pytest.mark.slow
def test_formats_share_a_folder_only_while_the_weights_are_the_same(runs, tmp_path, capsys):
    run = shutil.copytree(runs("classify"), tmp_path / "run")
    command("export", f"run={run}")
    (run / "export/classes.txt").write_text("my own names")
    command("export", f"run={run}", "format=onnx")
    assert (run / "export/classes.txt").read_text() == "my own names"
    assert {"saved_model.pb", "variables", "model.onnx"} < {p.name for p in run.glob("export/*")}
    assert (
        json.loads((run / "export/export.json").read_text())["inputs"]["images"]["shape"][1] is None
    )
    assert "overwrite=true" in refusal(capsys, "export", f"run={run}", "format=onnx")
    command("train", f"resume={run}", "trainer.max_steps=151")
    again = ("export", f"run={run}", "checkpoint=last", "format=litert")
    assert "overwrite=true" in refusal(capsys, *again)
    command(*again, "overwrite=true")
    assert not {"saved_model.pb", "model.onnx"} & {p.name for p in run.glob("export/*")}


@pytest.mark.slow
def test_an_export_that_differs_from_predict_is_discarded(runs, tmp_path, capsys, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *own: [0.99 * run(*own)[0]])
    asked = (f"run={runs('classify')}", f"output={tmp_path / 'out'}", "format=onnx")
    assert "differs from `predict`" in refusal(capsys, "export", *asked)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_restorer_exports_to_litert(tmp_path):
    run = train(tmp_path, "dataset=edof_pairs", *SMALL["edof_pairs"], "trainer.max_steps=3")
    opened, image = pipelines.open_run(run), making.smooth(21, 30)
    model = opened.export(format="litert") / "model.tflite"
    found = Interpreter(str(model)).get_signature_runner()(images=image[None])["image"][0]
    np.testing.assert_allclose(found.astype(int), opened.predict(image)[0]["image"], atol=1)


@pytest.mark.parametrize(("extra", "module"), [("onnx", "tf2onnx"), ("litert", "ai_edge_litert")])
def test_export_names_the_missing_extra(runs, capsys, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    message = refusal(capsys, "export", f"run={runs('classify')}", f"format={extra}")
    assert re.search(rf"pip install .*\[{extra}\]", message)
