"""Each task's run folder is enough for evaluate, predict, export and init_from."""

import json
import resource
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import pipelines
from pipelines.io.glyphs import Font
from pipelines.pictures.fonts import BUNDLED_FONTS_FOLDER
from tests import making
from tests.driving import (
    EACH_TASK,
    SMALL,
    arrays,
    command,
    exported,
    process,
    refusal,
    results,
    rows_of,
    train,
)


def table(folder):
    return rows_of(folder / "predictions.csv")


def sample(dataset):
    return pipelines.load(f"dataset={dataset}").data.root


@pytest.mark.parametrize("name", EACH_TASK)
def test_each_task_saves_pictures_and_evaluate_reproduces_its_metrics(runs, name):
    drawn = {path.name.partition("-")[0] for path in (runs(name) / "images").iterdir()}
    assert drawn >= {"batch", "samples" if name == "gan" else "predictions"}
    command("evaluate", f"run={runs(name)}", "checkpoint=last")
    found = json.loads((runs(name) / "evaluations/val-last/evaluation.json").read_text())
    assert (found["checkpoint"], found["metrics"]) == ("last", results(runs(name))["metrics"])


def test_other_data_is_evaluated_with_the_classes_of_the_run(runs, tmp_path, capsys):
    root = shutil.copytree(sample("image_list"), tmp_path / "data")
    lines = (root / "val.txt").read_text().splitlines()
    (root / "val.txt").write_text("\n".join(lines[-8:]))
    evaluate = ("evaluate", f"run={runs('image_list')}", f"dataset.root={root}", "split=test")
    command(*evaluate, f"output={tmp_path / 'out'}")
    assert [row["predicted"] for row in table(tmp_path / "out")] == [
        row["predicted"] for row in table(runs("image_list"))[-8:]
    ]
    (root / "val.txt").write_text("val/cat/00.jpg 77")
    command(*evaluate, f"output={tmp_path / 'unknown'}")
    assert "lacks the class(es) 77" in capsys.readouterr().err
    assert [row["label"] for row in table(tmp_path / "unknown")] == ["77"]


def test_predict_agrees_with_validation_for_a_folder_a_list_and_a_file(runs, tmp_path, capsys):
    root, run = sample("image_list"), f"run={runs('image_list')}"
    expected = table(runs("image_list"))
    for number, given in enumerate([root / "val", root / "val.txt", root / expected[0]["path"]]):
        command("predict", run, f"input={given}", f"output={tmp_path / str(number)}", "top_k=2")
        found = table(tmp_path / str(number))
        assert len(found) == (48, 48, 1)[number]
        for ours in found:
            theirs = next(row for row in expected if row["path"].endswith(ours["path"]))
            ranked = {ours[f"class_{k}"]: float(ours[f"probability_{k}"]) for k in (1, 2)}
            assert len(ranked) == 2
            assert ranked[ours["class_1"]] - ranked[theirs["predicted"]] < 0.01
            assert ranked[theirs["predicted"]] == pytest.approx(
                float(theirs["probability"]), abs=1e-5
            )
    assert "overwrite=true" in refusal(
        capsys, "predict", run, f"input={root}", f"output={tmp_path / '0'}"
    )


def test_points_are_in_the_original_images_pixels(runs, tmp_path):
    path, *values = (sample("landmarks") / "val.txt").read_text().splitlines()[0].split()
    (tmp_path / "in").mkdir()
    Image.open(sample("landmarks") / path).resize((48, 96)).save(tmp_path / "in/=a, b.png")
    command(
        "predict",
        f"run={runs('landmarks')}",
        f"input={tmp_path / 'in'}",
        f"output={tmp_path / 'out'}",
    )
    name, *found = table(tmp_path / "out")[0].values()
    assert name == "'=a, b.png"
    assert (
        np.abs(np.array(found, float) / np.tile([48, 96], 68) - np.array(values, float)).mean()
        < 0.05
    )


AGREE = """
import json, sys, numpy as np, tensorflow as tf, keras
sys.modules["pipelines"] = None
for folder in sys.argv[1:]:
    inputs = {name: tf.constant(value) for name, value in np.load(folder + "/in.npz").items()}
    outputs = tf.saved_model.load(folder + "/export").signatures["serving_default"](**inputs)
    np.save(folder + "/out.npy", next(iter(outputs.values()))[-1])
    keras.saving.load_model(folder + "/export/model.keras")
"""


@pytest.mark.slow
def test_exports_agree_with_predict_in_a_process_with_only_tensorflow(runs, tmp_path):
    colour, grey = making.smooth(37, 53), making.smooth(37, 53)[..., :1]
    letter = Font(BUNDLED_FONTS_FOLDER / "DejaVuSans.ttf").render("g", 256)[..., None]
    cases = {
        "image_list": (
            {"images": np.array([colour // 2, colour])},
            [f"input={making.save(tmp_path / 'c.png', colour)}"],
        ),
        "landmarks": (
            {"images": grey[None]},
            [f"input={making.save(tmp_path / 'g.png', grey[..., 0])}"],
        ),
        "restore": ({"images": colour[None]}, [f"input={tmp_path / 'c.png'}"]),
        "glyph": (
            {"images": letter[None], "style": np.int32([2])},
            ["text=a g", "style=DejaVu Serif Book"],
        ),
        "gan": (
            {
                "noise": pipelines.transforms.Draw(7, 0, 1, "samples").normal([8]),
                "tags": np.float32([[0, 1, 0, 0, 1, 0]]),
            },
            ["count=2", "seed=7", "tags=[1,4]"],
        ),
    }
    for name, (inputs, options) in cases.items():
        command("export", f"run={runs(name)}", f"output={tmp_path / name / 'export'}")
        command("predict", f"run={runs(name)}", f"output={tmp_path / name / 'predicted'}", *options)
        np.savez(tmp_path / name / "in.npz", **inputs)
    done = process(sys.executable, "-c", AGREE, *(tmp_path / name for name in cases), cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    served = {name: np.load(tmp_path / name / "out.npy") for name in cases}
    rows = {name: table(tmp_path / name / "predicted")[0] for name in cases}
    classes = (tmp_path / "image_list/export/classes.txt").read_text().splitlines()
    assert classes[served["image_list"].argmax()] == rows["image_list"]["class_1"]
    # An export resizes with TensorFlow and `predict` with Pillow's arithmetic, so some pixels are
    # one level apart. The bounds for images that need no resize are below.
    assert served["image_list"].max() == pytest.approx(
        float(rows["image_list"]["probability_1"]), abs=1e-3
    )
    points = np.array(list(rows["landmarks"].values())[1:], float)
    np.testing.assert_allclose(served["landmarks"].ravel(), points, atol=0.02)
    for name, image, output, bound in (
        ("image_list", making.smooth(20, 20), "probabilities", 1e-4),
        ("landmarks", making.smooth(24, 24)[..., :1], "points", 1e-3),
    ):
        [expected] = pipelines.open_run(runs(name)).predict([image])
        actual = exported(tmp_path / name / "export", "savedmodel", image[None])
        np.testing.assert_allclose(actual[output][0], expected[output], rtol=0, atol=bound)
    for name, shape in (
        ("restore", (74, 106, 3)),
        ("glyph", (16, 48, 1)),
        ("gan", (16, 16, 3)),
    ):
        image = np.atleast_3d(Image.open(tmp_path / name / "predicted" / rows[name]["image"]))
        assert image.shape == shape
        assert np.abs(image[:, -served[name].shape[1] :].astype(int) - served[name]).max() <= 1


def test_an_export_without_disk_space_reports_it_and_leaves_no_files(runs, tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        message = refusal(capsys, "export", f"run={runs('glyph')}", f"output={tmp_path / 'out'}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message == f"Cannot write the export in {tmp_path}: File too large.\n"
    assert not list(tmp_path.iterdir())


STILL = ("optimizer.learning_rate=0", "trainer.max_steps=1")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["landmarks", "restore", "gan"])
def test_init_from_starts_from_the_saved_weights(runs, tmp_path, name):
    train(
        tmp_path,
        *EACH_TASK[name],
        *STILL,
        f"init_from={runs(name)}",
    )
    theirs = arrays(runs(name), "best")
    for key, value in arrays(tmp_path, part="/weights/").items():
        if value.ndim > 1:  # batch norm's statistics move even at a rate of 0
            np.testing.assert_array_equal(
                value, theirs.get(key.replace("weights", "average"), theirs[key])
            )


@pytest.mark.slow
def test_init_from_resets_the_head_for_new_classes_and_rejects_another_model(
    runs, tmp_path, capsys
):
    start = (
        "dataset=image_folder",
        *SMALL["image_folder"],
        *STILL,
        f"init_from={runs('image_list')}",
    )
    ours, theirs = (
        list(arrays(f, part="/weights/").values())
        for f in (train(tmp_path / "a", *start), runs("image_list"))
    )
    np.testing.assert_array_equal(ours[0], theirs[0])
    assert ours[-1].shape == theirs[-1].shape
    assert not ours[-1].any()
    message = refusal(
        capsys, "train", f"hydra.run.dir={tmp_path / 'b'}", *start, "model.widths=[4,9]"
    )
    assert "That run has model.widths=[4, 8]" in message


@pytest.mark.slow
def test_init_from_adds_a_new_font_as_a_style_and_keeps_the_old_styles(runs, tmp_path):
    (tmp_path / "characters.txt").write_text("abcdefghijkl")
    fonts = (
        f"source={BUNDLED_FONTS_FOLDER / 'DejaVuSans.ttf'}",
        f"input={BUNDLED_FONTS_FOLDER / 'cmtt10.ttf'}",
        "size=32",
    )
    command(
        "prepare",
        "dataset=fonts",
        *fonts,
        f"characters={tmp_path / 'characters.txt'}",
        f"output={tmp_path / 'data'}",
    )
    settings = (
        "dataset=fonts",
        *SMALL["fonts"],
        f"dataset.root={tmp_path / 'data'}",
    )
    run = train(
        tmp_path / "run", *settings, *STILL, "task.adversarial=0.01", f"init_from={runs('glyph')}"
    )
    old, new = (
        json.loads((f / "run.json").read_text())["schema"]["classes"] for f in (runs("glyph"), run)
    )
    assert new == [*old, "cmtt10 Regular"]
    [before], [after] = (
        [v for v in arrays(f, part="generator/weights").values() if v.shape == (n, 32)]
        for f, n in ((runs("glyph"), 4), (run, 5))
    )
    np.testing.assert_array_equal(after[:4], before)


@pytest.mark.slow
def test_other_data_without_splits_is_scored_in_full(tmp_path):
    run = train(tmp_path / "run", "dataset=image_folder", *SMALL["image_folder"], *STILL)
    command(
        "evaluate", f"run={run}", f"dataset.root={sample('image_folder') / 'val'}", "split=test"
    )
    [found] = run.glob("evaluations/test-best-*/evaluation.json")
    assert json.loads(found.read_text())["examples"] == 48
    assert (
        json.loads(found.read_text())["metrics"]["test/loss"] == results(run)["metrics"]["val/loss"]
    )
