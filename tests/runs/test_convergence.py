"""Each task beats its baseline when it is trained on its built-in sample data."""

import pytest

from tests.driving import SMALL, results, train

pytestmark = [pytest.mark.slow, pytest.mark.release]
FAST = "optimizer.learning_rate=0.02"
TABLE = ("dataset=image_table", "dataset.size=16", "model.widths=[8,16]", FAST)
RESTORING = ("model.width=8", "model.blocks=1", "dataset.size=16")


def trained(folder, steps, *settings):
    length = (f"trainer.max_steps={steps}", "trainer.evaluate_every=1000")
    return results(train(folder, *settings, *length))["metrics"]


def small(dataset):
    return f"dataset={dataset}", *SMALL[dataset]


@pytest.mark.parametrize(
    ("settings", "steps", "metric", "gain"),
    [
        (
            ("dataset=image_masks", "model.widths=[8,8,16]", "dataset.size=32", FAST),
            300,
            "miou",
            0.4,
        ),
        (
            ("dataset=image_pairs", *RESTORING, "dataset.scale=3", "task.luma=true"),
            300,
            "psnr",
            0.2,
        ),
        (("dataset=degraded", "model=restorer", *RESTORING), 300, "psnr", 4),
        (
            (*small("edof_pairs"), "model.width=8", "dataset.size=64", "dataset.train_size=24"),
            *(300, "psnr", 0.5),
        ),
        ((*TABLE, "task=multilabel", "aug=mix"), 200, "map", 0.2),
        ((*TABLE, "task=regress", "aug=flip"), 200, "r2", 0.6),
    ],
)
def test_dense_and_table_tasks_beat_their_baselines(tmp_path, settings, steps, metric, gain):
    found = trained(tmp_path, steps, *settings)
    assert found[f"val/{metric}"] > found[f"baseline/{metric}"] + gain


def test_classification_beats_its_baseline(runs):
    found = results(runs("image_list"))["metrics"]
    assert found["val/accuracy"] > 2 * found["baseline/accuracy"]


def test_landmark_regression_beats_its_baseline(tmp_path):
    found = trained(tmp_path, 300, *small("landmarks"), FAST, "model.widths=[8,16]")
    assert found["val/nme"] < 0.7 * found["baseline/nme"]


def test_glyph_generation_beats_its_baseline(tmp_path):
    found = trained(tmp_path, 600, *small("fonts"), FAST, "model.width=8", "dataset.scale_size=16")
    assert found["val/l1"] < found["baseline/l1"]


def test_a_trained_gan_beats_an_untrained_one(tmp_path):
    settings = (*small("anime_tags"), "optimizer.learning_rate=0.003", "model.width=8")
    found = trained(tmp_path, 300, *settings)
    assert found["baseline/swd"] < found["val/swd"] < 0.7 * found["baseline/untrained_swd"]
