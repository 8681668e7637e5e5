"""Segmentation and restoration, from training to output files, checked against other libraries."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics import jaccard_score

import pipelines
from tests import making
from tests.driving import QUIET, arrays, assert_same, before_a_release, command, train
from tests.tracking import offline

pytestmark = pytest.mark.slow
SMALL = {
    "image_masks": ("model.widths=[8,8,16]", "dataset.size=32", "optimizer.learning_rate=0.02"),
    "image_pairs": ("model.width=8", "model.blocks=1", "dataset.size=16", "dataset.scale=3"),
    "degraded": ("model=restorer", "model.width=8", "model.blocks=1", "dataset.size=16"),
}
MORE = {
    "image_masks": ("logger=wandb",),
    "image_pairs": ("logger=none", "task.luma=true", "task.shave=3"),
    "degraded": ("logger=none",),
}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Train runs that, unlike the shared ones, use W&B's masks, luma and the other restorer."""
    folder, steps = tmp_path_factory.mktemp("runs"), "trainer.max_steps=60"
    settings = {name: (f"dataset={name}", *SMALL[name], *MORE[name], steps) for name in SMALL}
    return {
        k: pipelines.train(*v, "trainer.evaluate_every=60", folder=folder / k)
        for k, v in settings.items()
    }


def sample(name):
    return pipelines.load(f"dataset={name}", *(s for s in SMALL[name] if "dataset" in s)).data.root


def predicted(run, given, folder):
    command("predict", f"run={run.path}", f"input={given}", f"output={folder}")
    return {path.name: Image.open(path) for path in sorted(folder.glob("*.png"))}


def test_each_run_saves_pictures_and_evaluate_reproduces_its_metrics(dense):
    for run in dense.values():
        assert run.evaluate() == run.results["metrics"]
        assert any(run.path.glob("images/predictions-*"))


def test_miou_matches_scikit_learn_on_the_predicted_files(tmp_path, dense):
    true = {}
    for number, path in enumerate(sorted(sample("image_masks").glob("val/images/*"))[:5]):
        part = np.s_[: 70 + 9 * number, 11 * number :]
        making.save(tmp_path / f"data/images/{number}.bmp", np.asarray(Image.open(path))[part])
        mask = np.array(Image.open(path.parents[1] / f"masks/{path.stem}.png"))[part]
        mask[:7] = 255
        true[making.save(tmp_path / f"data/masks/{number}.png", mask).name] = mask
    files = predicted(dense["image_masks"], tmp_path / "data/images", tmp_path / "out")
    assert {k: (v.mode, v.size[::-1]) for k, v in files.items()} == {
        k: ("P", v.shape) for k, v in true.items()
    }
    ids, found = (np.concatenate([np.ravel(each[name]) for name in true]) for each in (true, files))
    expected = jaccard_score(ids[ids != 255], found[ids != 255], average=None)
    metrics = dense["image_masks"].evaluate(f"dataset.root={tmp_path}/data")
    assert metrics["val/miou"] == pytest.approx(expected.mean(), abs=1e-4)
    assert metrics["class_iou/coffee"] == pytest.approx(expected[2], abs=1e-4)
    (tmp_path / "data/classes.txt").write_text("gravel\ncoffee\ncat\nbrick")
    swapped = np.where(ids % 255 % 3 > 0, 3 - ids, ids)
    expected = jaccard_score(swapped[ids != 255], found[ids != 255], average="macro")
    metrics = dense["image_masks"].evaluate(f"dataset.root={tmp_path}/data")
    assert metrics["val/miou"] == pytest.approx(expected, abs=1e-4)
    (tmp_path / "data/classes.txt").write_text("gravel\ntea\ncat\nbrick")
    with_tea = np.array([0, 4, 1, 3])[
        ids[ids != 255]
    ]  # The model lacks tea, and never predicts it.
    expected = jaccard_score(with_tea, found[ids != 255], average="macro")
    metrics = dense["image_masks"].evaluate(f"dataset.root={tmp_path}/data")
    assert (metrics["val/miou"], metrics["class_iou/tea"]) == (pytest.approx(expected, abs=1e-4), 0)


def test_psnr_and_ssim_match_scikit_image_on_the_predicted_files(tmp_path, dense):
    for number, path in enumerate(sample("degraded").glob("*/*.png")):
        target = np.asarray(Image.open(path))[: 60 + 6 * (number // 2), :99]
        making.save(tmp_path / f"data/hr/{number}.png", target)
        making.save(tmp_path / f"data/lr/{number}.png", target[1::3, 1::3])
    scores = []
    for name, output in predicted(
        dense["image_pairs"], tmp_path / "data/lr", tmp_path / "out"
    ).items():
        pair = (Image.open(tmp_path / "data/hr" / name), output)
        lumas = [rgb2ycbcr(np.asarray(each))[3:-3, 3:-3, 0] for each in pair]
        wang = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
        scores.append(
            (peak_signal_noise_ratio(*lumas, data_range=255), structural_similarity(*lumas, **wang))
        )
    metrics = dense["image_pairs"].evaluate(f"dataset.root={tmp_path}/data")
    np.testing.assert_allclose(
        [metrics["val/psnr"], metrics["val/ssim"]], np.mean(scores, 0), rtol=1e-4
    )


@pytest.mark.parametrize("name", before_a_release(SMALL, but=["degraded"]))
def test_tiled_prediction_matches_the_export_on_the_whole_image(tmp_path, dense, name, monkeypatch):
    pixels = np.asarray(Image.open(min(sample("degraded").glob("val/*"))))[:201, :275]
    if name == "image_masks":
        # That photograph shows none of the segmenter's objects, so its mask would be empty, and
        # equal with any tiling.
        scene = np.asarray(Image.open(min(sample(name).glob("val/images/*"))))
        pixels = np.tile(scene, (4, 4, 1))[:201, :275]
    monkeypatch.setattr("pipelines.standalone.dense.TILE_SIZE", 64)
    tiled = predicted(dense[name], making.save(tmp_path / "a.png", pixels), tmp_path / "out")[
        "a.png"
    ]
    serve = tf.saved_model.load(str(dense[name].export())).signatures["serving_default"]
    (whole,) = (np.squeeze(each) for each in serve(images=pixels[None]).values())
    assert len(np.unique(whole)) > 1
    assert np.mean(np.asarray(tiled) != whole) < 1e-3  # sums may round otherwise


@pytest.mark.parametrize("name", before_a_release(SMALL, but=["degraded"]))
def test_resume_is_exact(tmp_path, name):
    settings = (
        f"dataset={name}",
        *SMALL[name],
        "schedule=constant",
        "schedule.warmup=0",
        "aug=mix",
    )
    whole = train(tmp_path / "whole", *settings, "trainer.max_steps=4")
    parts = train(tmp_path / "parts", *settings, "trainer.max_steps=2")
    command("train", f"resume={parts}", "trainer.max_steps=4")
    assert_same(arrays(whole), arrays(parts))


@pytest.mark.parametrize("name", SMALL)
def test_preview_and_check_work_on_dense_datasets(tmp_path, name, capsys):
    data = (f"dataset={name}", *(each for each in SMALL[name] if "dataset" in each))
    command("preview", *data, "aug=strong", f"output={tmp_path}/preview.png")
    assert np.std(Image.open(tmp_path / "preview.png")) > 10
    command("check", *data)
    assert "0 errors" in capsys.readouterr().out


def test_wandb_gets_both_masks_and_the_classes(dense):
    (folder,) = dense["image_masks"].path.glob("wandb/offline-run-*")
    assert len(list(folder.glob("files/media/images/mask/**/*.png"))) == 2
    assert "coffee" in str(offline.records(folder, "config"))


@pytest.mark.release
@pytest.mark.parametrize("backbone", ["MobileNetV2", "ResNet50"])
def test_a_unet_over_a_keras_backbone_takes_any_size(tmp_path, backbone):
    for split in ("train", "val"):
        making.save_apart(tmp_path / split / "images/a.png", making.noise(45, 70, 3))
        making.save(tmp_path / split / "masks/a.png", making.noise(45, 70) % 2)
    model = (
        "model=pretrained",
        f"model.name={backbone}",
        "model.weights=null",
        "task.backbone_rate=0",
    )
    data = ("dataset=image_masks", f"dataset.root={tmp_path}", "dataset.size=32", "batch_size=2")
    run = pipelines.train(*data, *model, *QUIET, "trainer.max_steps=1", folder=tmp_path / ".run")
    assert predicted(run, tmp_path / "val/images", tmp_path / ".out")["a.png"].size == (70, 45)


@pytest.mark.parametrize(
    "settings", [["dataset.size=64"], ["dataset.size=24", "dataset.whole_images=true"]]
)
def test_listed_pairs_are_never_scored_on_padding(tmp_path, settings):
    for split in ("train", "val"):
        making.save_apart(tmp_path / f"{split}/in.png", np.full((32, 40, 3), 100, np.uint8))
        making.save(tmp_path / f"{split}/out.png", np.full((32, 40, 3), 116, np.uint8))
        (tmp_path / f"{split}_pair.lst").write_text(f"{split}/in.png {split}/out.png")
    data = ("dataset=edof_pairs", f"dataset.root={tmp_path}", *settings, "model.width=4")
    run = pipelines.train(*data, *QUIET, "trainer.max_steps=1", folder=tmp_path / "run")
    assert run.results["metrics"]["baseline/psnr"] == pytest.approx(20 * np.log10(255 / 16))
