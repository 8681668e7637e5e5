"""Inputs and targets in parallel folders, and inputs that are made by degrading clean images."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from pipelines import UserError
from tests import making
from tests.driving import assert_same, joined, load

RAW = ("dataset.normalization=raw", "dataset.val_fraction=0", "dataset.size=8")
CLEAN = making.smooth(41, 63) // 2 + 64


@pytest.fixture
def clean(tmp_path):
    for split in ("train", "val"):
        making.save_apart(tmp_path / f"{split}/a.png", CLEAN)
    return tmp_path


@pytest.mark.parametrize(
    ("small", "large", "settings"),
    [
        ("{}/lr/0001.png", "{}/hr/0001.png", []),
        ("input/{}/0001.png", "gt/{}/0001.png", []),
        ("DIV2K_{}_LR_bicubic/X2/0001x2.png", "DIV2K_{}_HR/0001.png", []),
        ("{}/b/0001.bmp", "{}/a/0001.png", ["dataset.input_dir=b", "dataset.target_dir=a"]),
    ],
)
def test_low_and_high_resolution_folders_are_paired(tmp_path, small, large, settings):
    for split in ("train", "valid"):
        making.save_apart(tmp_path / small.format(split), CLEAN[:-1:2, :-1:2])
        making.save(tmp_path / large.format(split), CLEAN)
    batch = joined(load("image_pairs", tmp_path, *RAW, "dataset.scale=2", *settings).batches("val"))
    np.testing.assert_array_equal(batch["input"], [CLEAN[:-1:2, :-1:2]])
    np.testing.assert_array_equal(batch["target"], [CLEAN[:-1, :-1]])


def test_a_larger_target_gets_an_error_that_gives_its_scale(tmp_path):
    making.save(tmp_path / "lr/a.png", CLEAN[:10, :12])
    making.save(tmp_path / "hr/a.png", CLEAN[:30, :36])
    (tmp_path / "train_pair.lst").write_text("lr/a.png hr/a.png")
    for dataset in ("image_pairs", "edof_pairs"):
        with pytest.raises(UserError, match=r"dataset\.scale=3"):
            load(dataset, tmp_path, *RAW).data.load(0)


def test_downscaling_matches_pillow_and_blur_matches_scipy(clean):
    batch = joined(load("degraded", clean, *RAW, "dataset.scale=3").batches("val"))
    shrunk = Image.fromarray(CLEAN[:39]).resize((21, 13), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(batch["input"][0], shrunk)
    np.testing.assert_array_equal(batch["target"][0], CLEAN[:39])
    making.save(clean / "val/a.png", sharp := making.noise(20, 30, 3))
    blurred = joined(load("degraded", clean, *RAW, "dataset.blur=1.5").batches("val"))["input"][0]
    expected = gaussian_filter(sharp.astype(float), (1.5, 1.5, 0), mode="nearest")
    np.testing.assert_allclose(blurred, expected, atol=0.51)


def test_noise_is_fresh_in_training_and_fixed_in_validation(clean):
    def batches(*more):
        pipe = load("degraded", clean, *RAW, "dataset.noise=10", "aug=none", *more)
        return joined(pipe.batches("train").take(20)), joined(pipe.batches("val"))

    (train, val), (other_train, other_val) = batches(), batches("seed=1", "loader.cache=false")
    assert len(np.unique(train["target"], axis=0)) == 1
    assert len(np.unique([*train["input"], *other_train["input"]], axis=0)) == 320
    assert_same(val, other_val)
    for batch in (train, val):
        assert np.std(batch["input"] - batch["target"]) == pytest.approx(10, rel=0.03)
