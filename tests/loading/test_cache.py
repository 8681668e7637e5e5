"""The disk cache of loaded examples: sharing, invalidation, and recovery from damage."""

import os
import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import pipelines
from pipelines.datasets import ImageList
from pipelines.io import cache_folder
from pipelines.loading import cache
from tests import making
from tests.driving import SMALL, assert_same, command, joined, load, wait_for

SIZES = ("dataset.load_size=10", "dataset.crop_size=8", "batch_size=4")


def entries(folder):
    return list(folder.glob("decoded/[!.]*"))


def stream(root, *overrides):
    return joined(load("image_list", root, *SIZES, *overrides).batches("train", epochs=1))


@pytest.mark.slow
@pytest.mark.parametrize("dataset", SMALL)
def test_the_cache_gives_the_same_batches(dataset):
    sizes = [override for override in SMALL[dataset] if not override.startswith("model")]
    pipes = [
        pipelines.load(f"dataset={dataset}", *sizes, f"loader.cache={c}") for c in ("true", "false")
    ]
    assert [pipe.get_reader("train").cache is None for pipe in pipes] == [False, True]
    for split in ("train", "val"):
        assert_same(*(joined(pipe.batches(split).take(3)) for pipe in pipes))


def test_runs_share_a_cache_entry_until_a_file_or_a_setting_changes(tmp_path, own_cache, capsys):
    root = making.image_list(tmp_path / "data")
    before = stream(root)
    stream(root, "seed=1", "aug=flip", "batch_size=3")
    assert len(entries(own_cache)) == 1
    assert stream(root, "dataset.channels=1")["image"].shape[-1] == 1
    times = os.stat(root / "3.png")
    making.save(root / "3.png", making.noise(20, 20, 3))
    os.utime(root / "3.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    after = stream(root)
    assert after["index"][(after["image"] != before["image"]).any(axis=(1, 2, 3))] == [3]
    assert len(entries(own_cache)) == 3
    command("cache")
    assert str(own_cache) in capsys.readouterr().out
    command("cache", "clear=true")
    assert entries(own_cache) == []


def test_a_class_from_a_notebook_loads_and_is_not_cached(tmp_path, own_cache, monkeypatch):
    notebook = types.ModuleType("notebook")
    notebook.Mine = type("Mine", (ImageList,), {"__module__": "notebook"})
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    found = stream(making.image_list(tmp_path / "data"), "dataset._target_=notebook.Mine")
    assert entries(own_cache) == []
    assert_same(found, stream(tmp_path / "data"))


class Inverted(ImageList):
    def fit(self, image):
        return 255 - tf.convert_to_tensor(super().fit(image))


@pytest.mark.parametrize("cached", ["true", "false"])
def test_custom_fit_may_return_a_tensor(tmp_path, own_cache, cached):
    plain = (making.image_list(tmp_path / "data"), *SIZES, "dataset.normalization=raw")
    own = (f"dataset._target_={__name__}.Inverted", f"loader.cache={cached}")
    found, usual = (joined(load("image_list", *plain, *more).batches("val")) for more in (own, ()))
    np.testing.assert_array_equal(found["image"], 255 - usual["image"])


def test_auto_does_not_cache_when_disk_space_is_low(tmp_path, own_cache, monkeypatch):
    monkeypatch.setattr(cache, "MIN_SPARE_BYTES", shutil.disk_usage(tmp_path).total)
    without = stream(making.image_list(tmp_path / "data"))
    assert entries(own_cache) == []
    assert_same(stream(tmp_path / "data", "loader.cache=true"), without)
    assert len(entries(own_cache)) == 1


@pytest.mark.slow
def test_cache_survives_a_killed_writer_and_two_concurrent_writers(tmp_path, own_cache):
    root = making.image_list(tmp_path / "data")
    (root / "train.txt").write_text((root / "train.txt").read_text() * 100)
    overrides = ["dataset=image_list", f"dataset.root={root}", *SIZES]
    code = f"import pipelines; pipelines.load(*{overrides}).batches('train')"
    with subprocess.Popen([sys.executable, "-c", code]) as builder:
        wait_for(lambda: any(p.stat().st_size for p in own_cache.glob("decoded/.*/image.bin")))
        builder.kill()
    assert entries(own_cache) == []
    pipes = [pipelines.load(*overrides, "batch_size=600") for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda pipe: pipe.get_reader("train"), pipes))
    assert len(list(own_cache.glob("decoded/*/image.bin"))) == 1
    expected = stream(root, "loader.cache=false", "batch_size=600")
    for pipe in pipes:
        assert_same(joined(pipe.batches("train", epochs=1)), expected)


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(200))


DAMAGE = [zero_the_middle, lambda path: os.truncate(path, 100), Path.unlink]


@pytest.mark.parametrize("damage", DAMAGE, ids=["zeroed", "cut", "removed"])
@pytest.mark.parametrize("checked_at_once", [0, 1 << 20], ids=["large", "small"])
@pytest.mark.slow
def test_damaged_pixels_are_rebuilt(
    tmp_path, own_cache, monkeypatch, caplog, damage, checked_at_once
):
    monkeypatch.setattr(cache_folder, "MAX_BYTES_CHECKED_ON_OPEN", checked_at_once)
    monkeypatch.setattr(cache_folder, "BLOCK_BYTES", 1000)
    root = making.image_list(tmp_path / "data")
    expected = stream(root)
    [path] = own_cache.glob("decoded/*/image.bin")
    sound = path.read_bytes()
    damage(path)
    pipe = load("image_list", root, *SIZES)
    assert_same(joined(pipe.batches("train", epochs=1)), expected)
    damage(path)  # and again, under a pipeline that has it open
    assert_same(joined(pipe.batches("train", epochs=1)), expected)
    assert path.read_bytes() == sound
    assert caplog.text.count("is damaged, so it is rebuilt") == 2


@pytest.mark.slow
def test_batches_are_unchanged_after_any_cache_file_is_damaged(own_cache):
    def batch():
        return joined(pipelines.load("dataset=fonts", *SMALL["fonts"]).batches("val"))

    expected = batch()
    for name in ("table.npz", "offsets.npy", "texts.json", "test-00001", ".checksums.json"):
        for path in own_cache.rglob(name):
            zero_the_middle(path)
        assert_same(batch(), expected)
