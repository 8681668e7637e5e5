"""Tests that a field, an annotation format and an output type can be added from outside."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import pipelines
from tests.driving import QUIET, TINY, command, exported, joined, rows_of

CONF = Path(__file__).parent / "conf"
SIDE = 48


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("circles"), np.random.default_rng(0)
    for number in range(100):
        (x, y), radius = random.uniform(12, SIDE - 12, 2), random.uniform(5, 11)
        image = Image.new("RGB", (SIDE, SIDE), (number,) * 3)
        ImageDraw.Draw(image).circle((x - 0.5, y - 0.5), radius, "white")
        folder = root / ("val" if number % 10 == 0 else "train")
        folder.mkdir(exist_ok=True)
        image.save(folder / f"{number:02}.png")
        (folder / f"{number:02}.circle").write_text(f"{x} {y} {radius}")
    return root


def test_a_custom_field_moves_with_its_image(root):
    settings = "dataset=circles", f"dataset.root={root}", "dataset.normalization=raw", "aug=flip"
    batch = joined(pipelines.load(*settings, config_dir=CONF).batches("train", epochs=1))
    for image, (x, y, _) in zip(batch["image"], batch["circle"], strict=True):
        centre = np.argwhere(image[..., 0] > 180).mean(axis=0) + 0.5
        np.testing.assert_allclose(centre, [16 * y, 16 * x], atol=0.7)
    written = [np.loadtxt(path)[0] / SIDE for path in sorted(root.glob("train/*.circle"))]
    is_mirrored = ~np.isclose(batch["circle"][np.argsort(batch["index"]), 0], written)
    assert 0.3 < is_mirrored.mean() < 0.7


@pytest.mark.slow
def test_custom_parts_train_predict_and_export(root, tmp_path):
    run = pipelines.train(
        *("dataset=circles", f"dataset.root={root}", "aug=flip", *TINY, *QUIET),
        *("trainer.max_steps=300", "trainer.evaluate_every=300", "optimizer.learning_rate=0.01"),
        folder=tmp_path / "run",
        config_dir=CONF,
    )
    command(
        "predict", f"run={run.path}", f"input={root}/val", f"output={tmp_path}/out", "overlay=true"
    )
    rows = rows_of(tmp_path / "out/predictions.csv")
    predicted = np.float32([[row[name] for name in ("x", "y", "radius")] for row in rows])
    true = np.array([np.loadtxt(path) for path in sorted(root.glob("val/*.circle"))])
    assert np.abs(predicted - true).mean() < np.abs(true.mean(axis=0) - true).mean() / 2
    [overlay] = (tmp_path / "out").rglob("00*.png")
    assert (np.asarray(Image.open(overlay)) == (255, 0, 0)).all(axis=2).any()

    images = np.array([Image.open(path) for path in sorted(root.glob("val/*.png"))])
    served = exported(run.export(tmp_path / "export"), "savedmodel", images)
    np.testing.assert_allclose(served["circle"], predicted, atol=0.05)
