"""The stream of batches: shuffling, balancing, sharding and reproducibility."""

import hashlib
import os
import re
import sys

import numpy as np
import pytest

from pipelines.loading.sampler import Sampler
from tests import making
from tests.driving import assert_same, joined, load, process


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return making.cifar(tmp_path_factory.mktemp("cifar"), train=50)


@pytest.mark.parametrize("count", [1, 2, 97, 65_537, 262_145])
def test_each_epoch_is_a_permutation(count):
    for epoch in Sampler(count, 0, shuffle=True).get_indices(count, 2 * count).reshape(2, count):
        np.testing.assert_array_equal(np.sort(epoch), np.arange(count))


def test_shuffling_mixes_sorted_classes_at_random():
    classes = Sampler(50_000, 0, shuffle=True).get_indices(0, 50_000) // 5000
    assert np.mean(classes[1:] == classes[:-1]) == pytest.approx(0.1, abs=0.005)


def test_each_epoch_covers_all_examples_and_differs_by_epoch_and_seed(root):
    pipe = load("cifar", root, "batch_size=16")
    assert pipe.steps_per_epoch == 4
    assert [len(b["index"]) for b in pipe.batches("train", epochs=2)] == [16] * 6 + [4]
    two = joined(pipe.batches("train", epochs=2))
    first, second = two["index"].reshape(2, 50)
    assert sorted(first) == sorted(second) == list(range(50))
    assert (first != second).mean() > 0.8
    again = two["image"][:50][np.argsort(first)] == two["image"][50:][np.argsort(second)]
    assert again.all(axis=(1, 2, 3)).mean() < 0.1
    other = joined(load("cifar", root, "batch_size=16", "seed=1").batches("train", epochs=1))
    assert (other["index"] != first).mean() > 0.8


def test_validation_is_one_unaugmented_pass_in_file_order(root):
    pipe = load("cifar", root, "aug=mix", "loader.val_batch_size=5", "seed=3")
    assert [b["index"].numpy().tolist() for b in pipe.batches("val")][1:] == [
        [5, 6, 7, 8, 9],
        [10, 11, 12],
    ]
    assert_same(joined(pipe.batches("val")), joined(load("cifar", root, "aug=none").batches("val")))


@pytest.mark.slow
def test_batch_is_the_same_for_any_start_step_and_sharding(root):
    pipe = load("cifar", root, "aug=mix", "batch_size=8")
    # Reaching this step by iterating would take years.
    far = 10**12
    straight = joined(pipe.batches("train", start_step=far).skip(2).take(2))
    assert_same(joined(pipe.batches("train", start_step=far + 2).take(2)), straight)
    assert_same(pipe.load_train_batch(far + 3), {name: rows[8:] for name, rows in straight.items()})
    halves = [
        joined(pipe.batches("train", start_step=far + 2, shard=(i, 2)).take(1)) for i in (0, 1)
    ]
    assert_same(
        {k: np.concatenate([h[k] for h in halves]) for k in straight},
        {k: v[:8] for k, v in straight.items()},
    )


DIGEST = """
import hashlib, pipelines
total = hashlib.sha256()
for overrides in (["aug=mix"], ["dataset=image_list", "aug=color_distort", "batch_size=1"]):
    for batch in pipelines.load(*overrides).batches("train", start_step=17).take(3):
        total.update(batch["image"].numpy().tobytes())
print(total.hexdigest())
held = iter(pipelines.load("dataset=image_folder", "loader.cache=false").batches("train"))
next(held)  # the process must end all the same
"""


@pytest.mark.slow
def test_batches_are_the_same_in_another_process_with_other_threads(capsys):
    exec(DIGEST)
    here = capsys.readouterr().out
    other = {
        "TF_NUM_INTRAOP_THREADS": "5",
        "TF_NUM_INTEROP_THREADS": "3",
        "TF_ENABLE_ONEDNN_OPTS": "0",
    }
    there = process(sys.executable, "-c", DIGEST, env=os.environ | other, timeout=180)
    assert there.stdout == here != hashlib.sha256().hexdigest() + "\n"
    ours = re.compile(r"Warning: This is the built-in sample|Read /|[\d,]+ train, ")
    assert all(map(ours.match, there.stderr.splitlines())), there.stderr


def test_balanced_sampling_is_even_and_independent_of_the_start_step(tmp_path):
    labels = np.array([0] * 50 + [1] * 8 + [2] * 2)
    drawn = Sampler(60, 0, True, labels).get_indices(0, 600)
    assert np.bincount(labels[drawn[:60]]).tolist() == [20, 20, 20]
    assert np.bincount(drawn[:60], minlength=60)[:50].max() == 1
    assert len(set(drawn)) > 57
    root = making.image_list(tmp_path)
    (root / "train.txt").write_text("".join(f"{n}.png {int(n > 9)}\n" for n in range(12)))
    pipe = load(
        "image_list",
        root,
        "loader.balance=true",
        "batch_size=6",
        "dataset.load_size=8",
        "dataset.crop_size=8",
    )
    straight = joined(pipe.batches("train").take(4))
    assert straight["label"].mean() == 0.5
    assert_same(
        joined(pipe.batches("train", start_step=3).take(1)),
        {k: v[18:] for k, v in straight.items()},
    )
