"""Validation, `predict`, the CSV files and the exports all give the same predictions."""

import io
import json
import shutil

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from PIL import Image
from scipy.special import expit, softmax

import pipelines
from pipelines.inference import tiling
from pipelines.inference.evaluation import open_evaluator
from pipelines.inference.trained import TrainedModel
from pipelines.transforms.normalization import to_pixels
from tests import making
from tests.driving import EACH_TASK, QUIET, TINY, command, joined, load, refusal, rows_of

pytestmark = pytest.mark.slow
SIZES = [(301, 420), (450, 233), (30, 41)]  # training would decode the first two at a smaller scale


def photograph(height, width, seed=0):
    return making.smooth(height, width, seed) // 2 + making.noise(height, width, 3, seed=seed) // 2


def hard_data(name, run, root):
    """Write examples of awkward sizes for a task, and return the overrides that select them."""
    sizes = [(700, 811), *SIZES[1:]] if name == "segment" else SIZES
    for at, size in enumerate(sizes):
        making.save(root / f"images/{at}.jpg", photograph(*size, seed=at))
        making.save(root / f"masks/{at}.png", making.noise(*size) % 3 * (name == "segment"))
    names = run.classes
    header, cells = {
        "classify": ("", names and names[0]),
        "multilabel": ("image,tags\n", "|".join(names[:2])),
        "regress": (f"image,{','.join(names)}\n", ",".join("1" * len(names))),
        "landmarks": ("", ",".join(map(str, np.linspace(0.1, 0.9, 136) ** 2))),
    }.get(name, ("", ""))
    lines = header + "".join(f"images/{at}.jpg,{cells}\n" for at in range(len(sizes)))
    (root / ("train.csv" if header else "train.txt")).write_text(lines)
    if name in ("glyph", "gan"):
        return []
    lists = ["dataset.test_list=null"] * (name == "classify")
    return [f"dataset.root={root / 'images' if name == 'restore' else root}", *lists]


def served(name, data, example, output):
    """Return an example's inputs as a user has them, and validation's output as `predict`'s."""
    row, fields = data.splits["val"][example["index"]], data.schema.fields
    content = data.reader.get_encoded_image(data.table, row)
    file = Image.open(io.BytesIO(content) if isinstance(content, bytes) else content)
    images = np.atleast_3d(file.convert("L" if data.schema.channels == 1 else "RGB"))

    def pixels(values, field):
        return np.rint(to_pixels(values[None], fields[field])[0]).astype(np.uint8)

    if name == "gan":
        noise = pipelines.transforms.Draw(0, int(example["index"]), 1, "noise").normal([8])[0]
        return {"noise": noise, "tags": example["tags"]}, pixels(output["image"], "image")
    if name == "glyph":
        inputs = {
            "images": images[:, : file.width // 3],
            "style": np.int32(example["style"].argmax()),
        }
        return inputs, pixels(output["glyph"], "target")
    if name == "restore":
        return {"images": pixels(example["input"], "input")}, pixels(output["output"], "target")
    [own] = output.values()
    answer = {"classify": softmax, "multilabel": expit, "landmarks": lambda own: own * file.size}
    return {"images": images}, answer.get(name, np.asarray)(own)


def assert_close(found, expected, tolerance):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=tolerance * max(1, np.abs(expected).max()))
    else:  # sums may round otherwise
        assert np.mean(found != expected) < 10 * tolerance


@pytest.mark.parametrize(
    "name", [name for name in EACH_TASK if name not in ("detect", "instances")]
)
def test_validation_predict_and_the_export_give_the_same_prediction(runs, tmp_path, name):
    run = pipelines.open_run(runs("image_list" if name == "classify" else name))
    trained = TrainedModel(run.folder, None, hard_data(name, run, tmp_path / "data"))
    with open_evaluator([trained], "val") as (evaluator, _):
        shown = evaluator.run(picture_count=3).shown_examples
    export = tf.saved_model.load(str(run.export(tmp_path / "out"))).signatures["serving_default"]
    assert len(shown) == 3
    for example, output in shown:
        inputs, expected = served(name, evaluator.pipeline.data, example, output)
        is_plain = inputs.keys() == {"images"}
        found = (
            run.predict(inputs["images"])[0] if is_plain else run.load().predict_example(**inputs)
        )
        [key] = found.keys() - {"tags"}
        assert_close(found[key], expected, 1e-4)
        exported = export(**{k: tf.constant(v)[None] for k, v in inputs.items()})[key]
        assert_close(exported[0], expected, 1e-2)  # its resize rounds a few pixels otherwise


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    """Train two folds on uncropped images with unlearnable classes, so the best step is early."""
    folder = tmp_path_factory.mktemp("folds")
    for at in range(16):
        size = [(24, 24), (72, 24), (240, 700)][at % 3]
        making.save(folder / f"data/{(-1, 1)[at % 2]}/{at}.jpg", photograph(*size, seed=at))
    data = ("dataset=image_folder", f"dataset.root={folder}/data", "dataset.size=12", "aug=none")
    settings = (
        *data,
        *TINY,
        *QUIET,
        "dataset.crop=none",
        "dataset.folds=2",
        "task.objective=val/loss",
    )
    length = ("trainer.max_steps=24", "trainer.evaluate_every=4", "optimizer.learning_rate=0.05")
    for fold in range(2):
        pipelines.train(*settings, *length, f"dataset.fold={fold}", folder=folder / f"runs/{fold}")
    return folder


def test_csv_files_match_predict_with_the_best_checkpoint(folds):
    command("report", f"run={folds}/runs")
    runs = [pipelines.open_run(folds / f"runs/{fold}") for fold in range(2)]
    assert any(run.results["best"]["step"] < 24 for run in runs)
    rows = rows_of(folds / "runs/out_of_fold.csv")
    answers = {r["path"]: r["answer"] for run in runs for r in rows_of(run.path / "mistakes.csv")}
    assert {row["label"] for row in rows} == {"-1", "1"}
    for row in rows:
        [found] = runs[int(row["fold"])].predict(folds / "data" / row["path"].lstrip("'"))
        assert found["probabilities"].max() == pytest.approx(float(row["probability"]), abs=1e-5)
        assert ("-1", "1")[found["probabilities"].argmax()] == answers[row["path"]]


def test_format_1_folds_are_joined_only_with_their_best_checkpoints_predictions(
    folds, tmp_path, capsys
):
    runs = shutil.copytree(folds / "runs", tmp_path / "runs")
    early = next(
        run for run in runs.glob("?") if pipelines.open_run(run).results["best"]["step"] < 24
    )
    expected = rows_of(early / "predictions.csv")
    (early / "predictions.csv").write_text("path,probability\nof the last weights,0\n")
    (early / "run.json").write_text(
        json.dumps(json.loads((early / "run.json").read_text()) | {"format": 1})
    )
    command(*refusal(capsys, "report", f"run={runs}").partition("pipelines ")[2].split())
    command("report", f"run={runs}")
    found = [row for row in rows_of(runs / "out_of_fold.csv") if row["fold"] == early.name]
    assert [row["probability"] for row in found] == [row["probability"] for row in expected]


def test_a_pillow_image_gets_the_same_prediction_as_its_file(folds, tmp_path):
    run, exif = pipelines.open_run(folds / "runs/0"), Image.Exif()
    exif[274] = 6
    paths = [
        making.save(tmp_path / name, photograph(20, 30), exif=exif) for name in ("a.png", "a.tif")
    ]
    for path in paths:
        forms = [path, Image.open(path), Image.open(io.BytesIO(path.read_bytes()))]
        first, *others = (each["probabilities"] for each in run.predict(forms))
        np.testing.assert_array_equal(others, [first] * 2)
    (edited := Image.open(paths[0])).paste(0, (0, 0, 20, 20))
    assert not np.array_equal(*(each["probabilities"] for each in run.predict([edited, paths[0]])))


@pytest.mark.parametrize("aug", ["none", "standard"])
@pytest.mark.parametrize("dataset", ["image_folder", "image_list"])
def test_validation_photographs_are_decoded_at_full_size_with_or_without_the_cache(
    tmp_path, dataset, aug
):
    for at in range(6):
        making.save(
            tmp_path / f"{at}.jpg", photograph(*SIZES[at % 2 if aug == "none" else 2], seed=at)
        )
    (tmp_path / "train.txt").write_text("".join(f"{at}.jpg 0\n" for at in range(6)))
    settings = (
        "dataset.size=14",
        "dataset.val_fraction=0.5",
        "dataset.normalization=raw",
        f"aug={aug}",
    )
    cached, plain = (
        joined(load(dataset, tmp_path, *settings, f"loader.cache={wish}").batches("val"))
        for wish in ("true", "false")
    )
    np.testing.assert_array_equal(cached["image"], plain["image"])
    for image, path in zip(cached["image"], cached["path"], strict=True):
        file = Image.open(tmp_path / path.decode())
        size = (16, 16) if dataset == "image_list" else np.array(file.size) * 14 // min(file.size)
        left, top = (np.array(size) - 14) // 2
        expected = file.resize(tuple(size), Image.Resampling.BILINEAR).crop(
            (left, top, left + 14, top + 14)
        )
        np.testing.assert_allclose(image, expected, atol=1)


def test_the_tile_margin_covers_the_receptive_field():
    def margin(*layers):
        return tiling.measure_margin(keras.Sequential([keras.Input((None, None, 1)), *layers]), 1)

    def conv(**options):
        return keras.layers.Conv2D(2, 3, padding="same", **options)

    assert margin(conv()) == 32
    assert margin(conv(dilation_rate=(1, 50)), conv(dilation_rate=(1, 50))) == 128
    assert margin(conv(dilation_rate=(70, 1))) == 96
    assert margin(conv(), keras.layers.GroupNormalization(1)) == 0


def test_landmark_errors_use_the_original_aspect_ratio(runs, tmp_path):
    run = pipelines.open_run(runs("landmarks"))
    run.evaluate(*hard_data("landmarks", run, tmp_path / "data"), output=tmp_path / "out")
    for row, size in zip(rows_of(tmp_path / "out/predictions.csv"), SIZES, strict=True):
        true = (np.linspace(0.1, 0.9, 136) ** 2).reshape(68, 2) * size[::-1]
        [found] = run.predict(tmp_path / "data" / row["path"])
        mean = np.linalg.norm(found["points"] - true, axis=1).mean()
        assert float(row["nme"]) == pytest.approx(
            mean / np.linalg.norm(true[36] - true[45]), rel=1e-4
        )


def test_regression_on_timestamps_keeps_its_precision(tmp_path):
    times = 1_700_000_001 + 3 * np.arange(40)
    for at in range(40):
        making.save(tmp_path / f"data/{at}.png", np.full((8, 8), 6 * at, np.uint8))
    (tmp_path / "data/train.csv").write_text(
        "id,time\n" + "".join(f"{k},{v}\n" for k, v in enumerate(times))
    )
    data = (
        "dataset=image_table",
        "task=regress",
        f"dataset.root={tmp_path}/data",
        "dataset.size=8",
    )
    length = ("trainer.max_steps=150", "trainer.evaluate_every=150", "optimizer.learning_rate=0.02")
    run = pipelines.train(*data, *TINY, *QUIET, *length, "aug=none", folder=tmp_path / "run")
    rows = rows_of(run.path / "predictions.csv")
    true, found = (
        np.array([float(row[key]) for row in rows]) for key in ("time", "predicted_time")
    )
    assert true.tolist() == [times[int(row["path"][:-4])] for row in rows]
    assert run.results["metrics"]["val/r2"] == pytest.approx(
        1 - np.mean((found - true) ** 2) / true.var()
    )
    assert np.abs(found - true).mean() < 10
    assert {float(row["truth"]) for row in rows_of(run.path / "mistakes.csv")} == set(true)
    pixels = np.asarray(Image.open(tmp_path / "data" / rows[0]["path"]).convert("RGB"))
    export = tf.saved_model.load(str(run.export())).signatures["serving_default"]
    answers = [run.predict(pixels)[0]["value"][0], export(images=pixels[None])["value"][0, 0]]
    np.testing.assert_allclose(answers, found[0], rtol=0, atol=1e-3)
    onnx = onnxruntime.InferenceSession(run.export(format="onnx") / "model.onnx")
    assert onnx.run(None, {"images": pixels[None]})[0][0, 0] == pytest.approx(found[0], abs=1e-3)
    with pytest.raises(pipelines.UserError, match="LiteRT does not support"):
        run.export(format="litert")
