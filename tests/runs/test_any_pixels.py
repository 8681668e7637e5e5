"""Training, predicting and exporting on rasters, scenes and run-length masks."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import pipelines
from pipelines.core import scenes
from tests.datasets.test_run_lengths import as_runs
from tests.driving import TINY, command, exported, refusal, results, rows_of, train
from tests.making import cube, noise, save, tiff

pytestmark = pytest.mark.slow
SMALL = ("model.widths=[4,8]", "dataset.size=32", "optimizer.learning_rate=0.02")
ONCE = "trainer.evaluate_every=1000"


@pytest.fixture(scope="module")
def ponds(tmp_path_factory):
    """The sample, and a run on three of its bands."""
    folder = tmp_path_factory.mktemp("ponds")
    command("sample", "dataset=satellite", f"output={folder}/data")
    settings = "dataset=satellite", f"dataset.root={folder}/data", "dataset.bands=[4,1,2]", *SMALL
    train(
        folder / "run",
        *settings,
        "dataset.window=[0,4000]",
        "trainer.max_steps=150",
        ONCE,
        "trainer.pictures=4",
    )
    return folder / "data/val", pipelines.open_run(folder / "run")


def test_foreground_iou_is_the_objective_and_metrics_match_numpy(ponds):
    val, run = ponds
    found = np.array([each["mask"][..., 0] for each in run.predict(val / "images")])
    true = np.array([tifffile.imread(path) for path in sorted(val.glob("masks/*"))])
    images = np.array([tifffile.imread(path) for path in sorted(val.glob("images/*"))])
    np.testing.assert_array_equal(found == 255, ~images.any(axis=3))
    true, found = (true == 1) & (found != 255), found == 1
    shared, sums = (true & found).sum((1, 2)), true.sum((1, 2)) + found.sum((1, 2))
    metrics = run.results["metrics"]
    assert run.results["objective"] == "val/foreground_iou"
    assert (
        0.8
        < metrics["val/foreground_iou"]
        == pytest.approx(shared.sum() / (true | found).sum(), abs=1e-3)
    )
    assert metrics["val/foreground_dice"] == pytest.approx(2 * shared.sum() / sums.sum(), abs=1e-3)
    has_pond = true.any((1, 2))
    assert metrics["val/image_dice"] == pytest.approx(
        (2 * shared[has_pond] / sums[has_pond]).mean(), abs=1e-3
    )
    assert run.evaluate()["val/foreground_iou"] == pytest.approx(metrics["val/foreground_iou"])


def test_a_predicted_mask_keeps_its_georeference_and_matches_its_probabilities(ponds, tmp_path):
    val, run = ponds
    options = "probabilities=true", "threshold=0.02", "overlay=true"
    command("predict", f"run={run.path}", f"input={val}/images", f"output={tmp_path}/out", *options)
    row = rows_of(tmp_path / "out/predictions.csv")[1]
    assert [*row.values()] == ["49.tif", "49.tif", "probabilities/49.tif", "overlays/49.png"]
    mask, chances = (
        tifffile.imread(tmp_path / "out" / row[key]) for key in ("mask", "probabilities")
    )
    np.testing.assert_allclose(chances.sum(axis=2), 1, atol=1e-5)
    np.testing.assert_array_equal(mask == 1, (chances[..., 1] >= 0.02) & (mask != 255))
    assert (mask == 1).sum() > (chances[..., 1] > 0.5).sum()
    with (
        tifffile.TiffFile(val / "images/49.tif") as given,
        tifffile.TiffFile(tmp_path / "out/49.tif") as made,
    ):
        for tag in ("ModelPixelScaleTag", "ModelTiepointTag"):
            assert made.pages[0].tags[tag].value == given.pages[0].tags[tag].value
        # GDAL adds keys that spell out the coordinate system's name and units, so the list of keys
        # is longer than the input's. Each of the input's keys must keep its value.
        assert given.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32633
        assert given.geotiff_metadata.items() <= made.geotiff_metadata.items()
    np.testing.assert_array_equal(Image.open(tmp_path / "out/49.tif"), mask)


def test_flip_tta_averages_the_image_and_its_flip(ponds):
    val, run = ponds
    image = tifffile.imread(val / "images/49.tif")
    one, other = (
        each["probabilities"] for each in run.predict([image, image[:, ::-1]], probabilities=True)
    )
    [both] = pipelines.open_run(run.path, "task.tta=flip").predict(image, probabilities=True)
    mean = np.sqrt(one * other[:, ::-1])
    np.testing.assert_allclose(both["probabilities"], mean / mean.sum(2, keepdims=True), atol=1e-4)
    [more] = pipelines.open_run(run.path, "task.tta=true").predict(image)
    assert (more["mask"] == both["mask"]).mean() > 0.995


@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_a_raster_export_takes_the_values_stored_in_the_file(ponds, tmp_path, format):
    val, run = ponds
    paths = sorted(val.glob("images/*"))
    images = np.float32([tifffile.imread(path) for path in paths])
    images[-1][images[-1] == 0] = np.nan
    expected = np.array([each["mask"] for each in run.predict(paths)])
    found = exported(run.export(tmp_path / "export", format=format), format, images)
    assert set(np.unique(expected)) == {0, 1, 255}
    assert (np.asarray(found["mask"]) != expected).sum() < 5


def test_a_scene_predicted_in_tiles_matches_the_whole_image_and_validation(
    ponds, tmp_path, monkeypatch
):
    val, run = ponds
    image = np.tile(tifffile.imread(val / "images/49.tif"), (4, 6, 1))[:700, :1100]
    true = np.tile(tifffile.imread(val / "masks/49.tif"), (4, 6))[:700, :1100]
    [whole] = run.predict(image)
    monkeypatch.setattr(scenes, "VERY_LARGE_PIXEL_COUNT", 500_000)
    tiff(tmp_path / "data/images/a.tif", image, 0, tile=(128, 128), compression="zlib")
    tiff(tmp_path / "data/masks/a.tif", true)
    run.write_predictions(tmp_path / "out", tmp_path / "data/images", overlay=True)
    found = tifffile.imread(tmp_path / "out/a.tif")
    np.testing.assert_array_equal(found, whole["mask"][..., 0])
    assert tifffile.imread(tmp_path / "out/overlays/a.tif").shape == (700, 1100, 3)
    scored = run.evaluate(f"dataset.root={tmp_path}/data", output=tmp_path / "scores")
    assert json.loads((tmp_path / "scores/evaluation.json").read_text())["examples"] == 6
    assert scored["val/pixel_accuracy"] == pytest.approx(
        (found == true)[found != 255].mean(), abs=1e-6
    )


def test_a_missed_small_object_ranks_first_among_mistakes(ponds, tmp_path):
    val, run = ponds
    for name in ("48", "49", "50"):
        for side in ("images", "masks"):
            pixels = tifffile.imread(val / f"{side}/{name}.tif")
            if (name, side) == ("48", "masks"):
                pixels[150:152, 150:152] = 1
            tiff(tmp_path / f"data/{side}/{name}.tif", pixels, 0 if side == "images" else None)
    command(
        "mistakes", f"run={run.path}", f"dataset.root={tmp_path}/data", f"output={tmp_path}/out"
    )
    first, second, _ = rows_of(tmp_path / "out/mistakes.csv")
    assert (first["path"], float(first["score"])) == ("images/48.tif", 1)
    assert float(second["score"]) < 0.5


def test_inputs_with_different_bands_are_rejected(ponds, tmp_path, capsys):
    tiff(tmp_path / "in/a.tif", cube(32, 32, 3))
    given = f"run={ponds[1].path}", f"input={tmp_path}/in", f"output={tmp_path}/out"
    assert "a.tif: it has 3 bands of uint16" in refusal(capsys, "predict", *given)
    assert "cannot change" in refusal(capsys, "predict", *given, "dataset.bands=[1,2,3]")
    with pytest.raises(pipelines.UserError, match=r"uint16 \[height, width, 4\]"):
        ponds[1].predict(noise(32, 32, 4))


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("ImageId,EncodedPixels\nb.png,1 2\na.png,1 2", "b.png,{b1}\na.png,{a1}"),
        ("ImageId,EncodedPixels,ClassId\na.png,1 2,0", "a.png,{a1},1\na.png,{a2},2"),
        (
            "Image_Label,EncodedPixels\na.png_2,1 1\nb.png_1,\na.png_1,1 1",
            "a.png_2,{a2}\nb.png_1,{b1}\na.png_1,{a1}",
        ),
        ("id,class,predicted\nb,2,\nb,1,", "b,2,{b2}\nb,1,{b1}"),
    ],
)
def test_a_submission_has_the_samples_form_and_run_length_masks(
    contest, tmp_path, sample, expected
):
    root, run = contest
    (root / "sample.csv").write_text(sample)
    options = {"label": "1"} if sample.startswith("ImageId,EncodedPixels\n") else {}
    run.write_predictions(tmp_path / "out", submission=root / "sample.csv", **options)
    masks = dict(zip("ab", run.predict(root / "test_images"), strict=True))
    runs = {f"{k}{at}": as_runs(v["mask"][..., 0] == at) for k, v in masks.items() for at in (1, 2)}
    assert all(runs.values())
    lines = (tmp_path / "out/submission.csv").read_text().splitlines()
    assert lines == [sample.split("\n")[0], *expected.format(**runs).split("\n")]


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    root, lines = tmp_path_factory.mktemp("contest"), ["ImageId,ClassId,EncodedPixels"]
    for at, name in enumerate([*"abcdefgh", "a", "b"]):
        mask = np.kron(noise(3, 5, seed=at) % 3, np.ones((8, 8), np.uint8))
        save(root / f"{'train' if at < 8 else 'test'}_images/{name}.png", mask * 100)
        lines += [f"{name}.png,{k},{as_runs(mask == k)}" for k in (1, 2) if at < 8]
    (root / "train.csv").write_text("\n".join(lines))
    folder = tmp_path_factory.mktemp("run")
    train(
        folder, "dataset=image_masks", f"dataset.root={root}", *SMALL, "trainer.max_steps=60", ONCE
    )
    return root, pipelines.open_run(folder)


def test_an_ensemble_of_raster_folds_predicts_and_exports(tmp_path):
    """Only the last band tells the class, and the folds' statistics differ."""
    for at in range(24):
        pixels = cube(20, 28, 5, dtype="float32", seed=at) * (1 + at / 24)
        pixels[..., 4] += 6000 * (at % 2)
        pixels[:3, :3] = np.nan
        tiff(tmp_path / f"data/{at % 2}/{at}.tif", pixels)
    settings = "dataset=image_folder", f"dataset.root={tmp_path}/data", "dataset.size=16", *TINY
    settings += (
        "dataset.folds=2",
        "trainer.max_steps=60",
        ONCE,
        "aug=mix",
        "loader.augment_on=device",
    )
    folds = [train(tmp_path / f"{at}", *settings, f"dataset.fold={at}") for at in (0, 1)]
    assert [results(each)["metrics"]["val/accuracy"] for each in folds] == [1, 1]
    both, path = pipelines.open_run(folds), tmp_path / "data/1/23.tif"
    alone = [run.predict(path)[0]["probabilities"] for run in both.runs]
    np.testing.assert_allclose(both.predict(path)[0]["probabilities"], np.mean(alone, 0), atol=1e-5)
    found = exported(both.export(tmp_path / "export"), "savedmodel", pixels[None])
    np.testing.assert_allclose(found["probabilities"][0], np.mean(alone, 0), atol=1e-4)
    both.runs[0].write_predictions(tmp_path / "heat", path, heatmap=True)
    assert Image.open(tmp_path / "heat/heatmaps/23.png").size == (28, 20)
    command("embed", f"run={folds[0]}", f"input={tmp_path}/data", f"output={tmp_path}/embedded")
    assert np.isfinite(np.load(tmp_path / "embedded/embeddings.npy")).all()


def test_a_linear_probe_learns_from_a_band_that_its_frozen_backbone_never_sees(tmp_path):
    for at in range(140):
        pixels = cube(32, 32, 5, seed=at)
        pixels[..., 4] += np.uint16(1500 * (at % 2))
        tiff(tmp_path / f"data/{'val' if at < 40 else 'train'}/{at % 2}/{at}.tif", pixels)
    settings = "experiment=transfer", f"dataset.root={tmp_path}/data", "dataset.size=32"
    folder = train(tmp_path / "run", *settings, "model.name=hf://timm/resnet18.a1_in1k")
    assert results(folder)["metrics"]["val/accuracy"] >= 0.85
    run = pipelines.open_run(folder)
    found = exported(run.export(format="onnx"), "onnx", np.float32(pixels[None]))
    expected = run.predict(pixels)[0]["probabilities"]
    np.testing.assert_allclose(found["probabilities"][0], expected, atol=1e-3)
    command("embed", f"input={tmp_path}/data/val", f"run={folder}", f"output={tmp_path}/embedded")
    assert np.load(tmp_path / "embedded/embeddings.npy").shape == (40, 512 + 2 * 5)


def test_restoration_keeps_the_bit_depth_and_computes_psnr_over_the_training_range(tmp_path):
    clean = [np.kron(cube(4, 4, 2, seed=at), np.ones((8, 8, 1), np.uint16)) for at in range(5)]
    for at, pixels in enumerate(clean):
        split = "val" if at == 4 else "train"
        tiff(tmp_path / f"data/{split}/target/{at}.tif", pixels)
        tiff(tmp_path / f"data/{split}/input/{at}.tif", pixels + np.uint16(20))
    settings = (
        "dataset=image_pairs",
        f"dataset.root={tmp_path}/data",
        "model.width=4",
        "model.blocks=1",
    )
    run = pipelines.open_run(
        train(tmp_path / "run", *settings, "trainer.max_steps=60", "trainer.pictures=1")
    )
    span, metrics = np.ptp(clean[:4]), run.results["metrics"]
    assert metrics["baseline/psnr"] == pytest.approx(20 * np.log10(span / 20), abs=0.01)
    run.write_predictions(tmp_path / "out", tmp_path / "data/val/input")
    error = np.mean(np.square(tifffile.imread(tmp_path / "out/4.tif") - clean[4]))
    assert (
        metrics["baseline/psnr"]
        < metrics["val/psnr"]
        == pytest.approx(10 * np.log10(int(span) ** 2 / error), abs=0.01)
    )


def test_a_gan_on_16_bit_images_suggests_white_level(tmp_path, capsys):
    tiff(tmp_path / "data/a.tif", cube(16, 16, 3))
    settings = "dataset=image_folder", f"dataset.root={tmp_path}/data", "task=gan", "logger=none"
    assert "dataset.white_level" in refusal(
        capsys, "train", *settings, f"hydra.run.dir={tmp_path}/run"
    )
