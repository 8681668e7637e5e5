"""`embed pick=` chooses varied, typical images, and with a run, new ones that it is unsure of."""

import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from pipelines.inference.embedding import EmbeddedImages
from pipelines.inference.picking import clusters
from pipelines.inference.picking.picker import pick_images
from tests import making
from tests.driving import EACH_TASK, command, refusal, rows_of, train


def make_pool(embeddings, uncertainties=np.nan, thumbnails=None):
    count = len(embeddings)
    if thumbnails is None:
        thumbnails = making.noise(count, 16, 16)
    inputs = [(str(row), None) for row in range(count)]
    uncertainties = np.full(count, uncertainties)
    return EmbeddedImages(inputs, [""] * count, embeddings, thumbnails, uncertainties, [], str)


def blobs(sizes, seed=0):
    """Return vectors around one axis for each size, and the axis of each."""
    axes = np.repeat(range(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(0, 0.05, (len(axes), 16))
    return (np.eye(16)[axes] + noise).astype(np.float32), axes


def test_each_cluster_gives_its_most_central_image_and_the_largest_comes_first():
    vectors, axes = blobs([10, 300, 40, 20])
    picks = pick_images(make_pool(vectors), 4, None)
    assert [axes[pick.row] for pick in picks] == [1, 2, 3, 0]
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert picks[0].row == np.argmax(unit @ unit[axes == 1].mean(axis=0))
    assert picks[0].reason == "typical of 300 similar images"


def test_uncertainty_draws_the_picks_but_they_stay_varied():
    vectors, axes = blobs([100] * 8)
    picks = pick_images(make_pool(vectors, np.where(axes < 3, 0.9, 0.1)), 12, None)
    counts = np.bincount(axes[[pick.row for pick in picks]], minlength=8)
    assert counts[:3].min() >= 2
    assert counts[3:].max() <= 1


def test_no_two_picks_are_copies_even_if_too_few_are_left(caplog):
    thumbnails = making.noise(4, 16, 16).repeat(5, axis=0) // 2 + making.noise(20, 16, 16) // 32
    picks = pick_images(make_pool(blobs([2] * 10)[0], thumbnails=thumbnails), 6, None)
    assert sorted(pick.row // 5 for pick in picks) == [0, 1, 2, 3]
    assert "Only 4 image(s) are left" in caplog.text


def test_a_fixed_cameras_images_are_not_all_copies():
    thumbnails = making.noise(1, 16, 16) // 2 + making.noise(30, 16, 16, seed=1) // 16
    assert np.corrcoef(thumbnails.reshape(30, -1)).min() > 0.97
    assert len(pick_images(make_pool(blobs([3] * 10)[0], thumbnails=thumbnails), 10, None)) == 10


@pytest.mark.slow
def test_picking_never_holds_all_the_embeddings(tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "MAX_CLUSTERED_IMAGES", 1000)
    vectors, axes = blobs([10_000] * 4)
    np.save(tmp_path / "all.npy", np.tile(vectors, 32))
    pool = make_pool(np.load(tmp_path / "all.npy", mmap_mode="r"))
    pick_images(make_pool(vectors[:9]), 2, None)  # This imports what picking needs.
    tracemalloc.start()
    picks = pick_images(pool, 4, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert {axes[pick.row] for pick in picks} == {0, 1, 2, 3}
    assert peak < pool.embeddings.nbytes / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", ["classify", "multilabel", "detect", "instances", "segment", "regress"]
)
def test_a_run_picks_new_images_and_copies_them_to_one_folder(runs, tmp_path, task):
    for number in range(12):
        making.save(
            tmp_path / f"pool/{number % 4}/{number // 4}.png", making.smooth(45, 50, number)
        )
    output = tmp_path / "out"
    command(
        "embed",
        f"run={runs(task)}",
        f"input={tmp_path}/pool",
        f"output={output}",
        "pick=5",
        "copy=true",
    )
    rows = rows_of(output / "picked.csv")
    assert len({row["path"] for row in rows}) == len(list((output / "picked").iterdir())) == 5
    for row in rows:
        assert (output / row["copy"]).read_bytes() == (tmp_path / "pool" / row["path"]).read_bytes()
        assert ("less sure" in row["reason"]) == (task != "regress")
        assert row["reason"] in (output / "embeddings.html").read_text()


@pytest.mark.slow
def test_what_a_run_has_seen_is_left_out_even_renamed_or_resized(tmp_path, capsys):
    data, pool = tmp_path / "data", tmp_path / "pool"
    for number in range(12):
        path = making.save(data / f"{number % 2}/{number}.png", making.smooth(64, 64, number))
        pool.mkdir(exist_ok=True)
        shutil.copy(path, pool / f"seen{number}.png")
        Image.open(path).resize((50, 50)).save(pool / f"near{number}.jpg")
    settings = "dataset=image_folder", f"dataset.root={data}", "dataset.size=16"
    run = train(tmp_path / "run", *settings, *EACH_TASK["classify"], "trainer.max_steps=2")
    embed = "embed", f"run={run}", f"input={pool}", f"output={tmp_path}/out", "overwrite=true"
    assert "has seen all 24 images" in refusal(capsys, *embed, "pick=3")

    for number in range(3):
        making.save(pool / f"new{number}.png", making.smooth(64, 64, 50 + number))
    command(*embed, "pick=5")
    picked = sorted(row["path"] for row in rows_of(tmp_path / "out/picked.csv"))
    assert picked == ["new0.png", "new1.png", "new2.png"]

    shutil.rmtree(data)
    command(*embed, "pick=27")
    assert not any(row["path"].startswith("seen") for row in rows_of(tmp_path / "out/picked.csv"))
