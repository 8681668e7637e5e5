"""Examples that fail to load: stopping, skipping, substituting, and limits on image size."""

import re

import numpy as np
import pytest

from pipelines import UserError
from tests import making
from tests.driving import SMALL, assert_same, joined, load, refusal, results, train

SIZES = ("dataset.load_size=10", "dataset.crop_size=8", "batch_size=4")
SKIP = ("loader.on_bad_file=skip", "loader.max_bad_share=0.3")


@pytest.fixture
def root(tmp_path):
    root = making.image_list(tmp_path / "data")
    for first in (0, 12):  # of train, and of val
        (root / f"{first + 4}.png").write_text("not an image")
        (root / f"{first + 9}.png").unlink()
    return root


def test_skipping_replaces_only_the_bad_examples(root, tmp_path, caplog):
    clean = load("image_list", making.image_list(tmp_path / "clean"), *SIZES)
    expected = joined(clean.batches("train").take(9))
    pipes = [
        load("image_list", root, *SIZES, *SKIP, f"loader.cache={c}") for c in ("true", "false")
    ]
    cached, uncached = (joined(pipe.batches("train").take(9)) for pipe in pipes)
    assert_same(cached, uncached)
    assert (pipes[0].count("train"), len(cached["index"])) == (12, 36)
    assert not {4, 9} & set(cached["index"])
    assert [f"{i}.png".encode() for i in cached["index"]] == list(cached["path"])
    sound = ~np.isin(expected["index"], [4, 9])
    assert_same(*({k: v[sound] for k, v in batch.items()} for batch in (cached, expected)))
    assert caplog.text.count("train.txt, line 5") == 2  # once for each pipeline


def test_validation_omits_bad_examples_and_drops_empty_batches(root):
    pipe = load("image_list", root, *SIZES, *SKIP, "loader.val_batch_size=1")
    found = [int(batch["index"][0]) for batch in pipe.batches("val")]
    assert found == [0, 1, 2, 3, 5, 6, 7, 8, 10, 11]


def test_rest_of_a_shard_is_read_after_a_bad_record(tmp_path):
    faces = [
        making.example(file_bytes=making.encoded(making.noise(8, 8, 3, seed=i))) for i in range(8)
    ]
    path = making.tfrecords(tmp_path / "a.tfrecords", faces)
    data = bytearray(path.read_bytes())
    data[len(faces[0]) + 16] ^= 0xFF  # the second record's length
    path.write_bytes(data)
    pipe = load("anime_faces", tmp_path, *SKIP, "dataset.val_fraction=0", "dataset.size=8")
    assert set(joined(pipe.batches("train", epochs=1))["index"]) == {0, 2, 3, 4, 5, 6, 7}
    assert pipe.count("train") == 8


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["true", "false"])
def test_run_stops_on_a_bad_example_by_default_and_counts_skipped_ones(
    root, tmp_path, capfd, cache
):
    run = (
        "dataset=image_list",
        f"dataset.root={root}",
        *SMALL["image_list"],
        f"loader.cache={cache}",
    )
    start = ("train", f"hydra.run.dir={tmp_path / 'run'}", "logger=none", *run)
    message = refusal(capfd, *start)
    assert re.search(rf"line (5: {root}/(4|16)\.png: not an image|10: {root}/(9|21)\.png)", message)
    assert "Traceback" not in message
    assert results(tmp_path / "run")["status"] == "failed"
    assert "max_bad_share" in refusal(capfd, *start, "loader.on_bad_file=skip")
    assert results(train(tmp_path / "run", *run, *SKIP, "trainer.epochs=1"))["bad_examples"] == 4


def test_very_thin_image_is_rejected_before_resizing_makes_it_huge(tmp_path):
    making.save(tmp_path / "spacer.png", making.noise(1, 60_000, 3))
    with pytest.raises(UserError, match=r"spacer\.png: after resizing, the image would be over"):
        load("image_folder", tmp_path, "dataset.val_fraction=0", "dataset.compat=tf1").batches(
            "train"
        )


def test_low_max_pixels_still_allows_enlarging_small_images(tmp_path):
    making.save(tmp_path / "a.png", making.noise(8, 8, 3))
    pipe = load("image_folder", tmp_path, "dataset.val_fraction=0", "dataset.max_pixels=100")
    assert joined(pipe.batches("train", epochs=1))["image"].shape == (1, 224, 224, 3)
