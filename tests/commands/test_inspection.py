"""Tests of the commands that inspect a dataset: `check`, `preview` and `sample`."""

import json
import shutil

import numpy as np
import pytest
import skimage.data
from PIL import Image

import pipelines
from tests import making
from tests.driving import assert_same, command, joined, refusal, results, train


def checked(capsys, dataset, root, *overrides):
    output = root / "check.json"
    assert "errors" in refusal(
        capsys,
        "check",
        f"dataset={dataset}",
        f"dataset.root={root}",
        f"output={output}",
        *overrides,
    )
    problems = json.loads(output.read_text())["problems"]
    return sorted(
        (p["kind"], p["where"].replace(f"{root}/", "").replace(str(root), "").split(":")[0])
        for p in problems
    )


def test_check_finds_ten_kinds_of_error_in_one_run(tmp_path, capsys):
    root = making.image_list(tmp_path, count=14)
    (root / "1.png").unlink()
    (root / "2.png").write_text("<html>")
    (root / "3.png").write_bytes(making.encoded(making.noise(30, 30, 3), "JPEG")[:-300])
    making.save(root / "4.png", making.noise(90, 90, 3))
    shutil.copy(root / "0.png", root / "5.png")
    shutil.copy(root / "6.png", root / "13.png")
    lines = [f"{i}.png 0" for i in range(7)] + ["7.png 1", "8.png 9", "9.png 1.5", "10.png"]
    (root / "train.txt").write_text("\n".join(lines))
    (root / "val.txt").write_text("11.png 0\n12.png 2\n13.png 0")
    (root / "test.txt").write_bytes("11.png 0".encode("utf-16"))
    assert checked(
        capsys, "image_list", root, "dataset.num_classes=3", "dataset.max_pixels=2000"
    ) == [
        ("absent class", ""),  # 2 from train
        ("absent class", ""),  # 1 from val
        ("bad line", "test.txt, line 1"),
        ("bad line", "train.txt, line 10"),
        ("bad line", "train.txt, line 11"),
        ("duplicate", "train.txt, line 6"),
        ("in both train and val", "train.txt, line 7"),  # which is left out
        ("label out of range", "train.txt, line 9"),
        ("missing file", "train.txt, line 2"),
        ("over a limit", "train.txt, line 5"),
        ("undecodable image", "train.txt, line 3"),
        ("undecodable image", "train.txt, line 4"),
    ]


def test_check_finds_errors_in_pairs_landmarks_and_tfrecords(tmp_path, capsys):
    root, whole = making.image_list(tmp_path), "dataset.val_fraction=0"
    (root / "train_pair.lst").write_text("0.png 0.png\n0.png 1.png")
    assert checked(capsys, "edof_pairs", root, whole) == [
        ("unequal pair", "train_pair.lst, line 2")
    ]
    (root / "train.txt").write_text("0.png .1 .2\n1.png .1 .2 .3 .4\n2.png .5 9\n3.png .1 .2")
    (root / "val.txt").unlink()
    assert checked(capsys, "landmarks", root, whole) == [
        ("bad line", "train.txt, line 2"),
        ("points outside", "train.txt, line 3"),
    ]
    faces = [
        making.example(file_bytes=making.encoded(making.noise(8, 8, 3, seed=i))) for i in range(3)
    ]
    path = making.tfrecords(root / "a.tfrecords", [faces[0], making.example(other=1), *faces[1:]])
    path.write_bytes(path.read_bytes().replace(b"PNG", b"PNX", 1)[:-9])
    (root / "b.tfrecords").touch()
    assert checked(capsys, "anime_faces", root, whole) == [
        ("bad record", "a.tfrecords, record 0"),
        ("bad record", "a.tfrecords, record 1"),
        ("cut file", "a.tfrecords, record 3"),
        ("cut file", "b.tfrecords, record 0"),
    ]


def test_check_reports_class_counts_sizes_and_channel_statistics(tmp_path):
    images = [making.noise(*size, 3) // (1, 2, 4) for size in ((4, 9), (6, 5), (8, 7))]
    for name, image in zip(("a/0.png", "a/1.png", "b/0.png"), images, strict=True):
        making.save(tmp_path / "data" / name, image.astype(np.uint8))
    data = (f"dataset.root={tmp_path / 'data'}", "dataset.resize=none", "dataset.val_fraction=0")
    command("check", "dataset=image_folder", *data, f"output={tmp_path / 'check.json'}")
    found = json.loads((tmp_path / "check.json").read_text())["splits"]["train"]
    assert (found["classes"], found["width"]) == (
        {"a": 2, "b": 1},
        {"min": 5, "median": 7, "max": 9},
    )
    pixels = np.vstack([image.reshape(-1, 3) for image in images])
    np.testing.assert_allclose([found["mean"], found["deviation"]], [pixels.mean(0), pixels.std(0)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "dataset", ["cifar", "anime_faces", "fonts", "edof_pairs", "landmarks", "image_list"]
)
def test_check_finds_no_errors_in_the_real_datasets(real_data, tmp_path, capsys, dataset):
    data = [f"dataset={dataset}", f"dataset.root={real_data / dataset}"]
    data += ["dataset.val_list=[]"] * (dataset == "image_list")  # its two lists are one
    command("check", *data, f"output={tmp_path}")
    assert json.loads((tmp_path / "check.json").read_text())["errors"] == 0
    if dataset == "image_list":
        assert "125 errors" in refusal(capsys, "check", *data[:2], f"output={tmp_path}")


def test_preview_draws_before_beside_after_and_lists_the_steps(tmp_path, capsys):
    pixels = making.noise(96, 96, 3)
    making.save(tmp_path / "data/a.png", pixels)
    data = ("dataset=image_folder", f"dataset.root={tmp_path / 'data'}", "dataset.size=96")
    command(
        "preview",
        *data,
        "aug=flip",
        "aug.flip.probability=1",
        "count=1",
        f"output={tmp_path / 'p.png'}",
    )
    drawn = np.asarray(Image.open(tmp_path / "p.png"))[-114:-18]
    np.testing.assert_array_equal(drawn[:, 18:114], pixels)
    np.testing.assert_array_equal(drawn[:, 120:216], pixels[:, ::-1])
    steps = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert steps == ["read", "load", "frame", "aug.flip", "normalize", "Written"]


def test_check_finds_near_duplicates_across_splits(tmp_path):
    names = ("astronaut", "chelsea", "coffee", "rocket")
    photographs = [Image.fromarray(getattr(skimage.data, name)()) for name in names]
    for name, photograph in zip(names[:3], photographs, strict=False):
        making.save(tmp_path / f"data/train/{name}.png", np.asarray(photograph))
    changed = photographs[1].crop((3, 2, 449, 298)).resize((220, 146)).point(lambda v: 0.9 * v + 9)
    making.save(tmp_path / "data/val/copy.jpg", np.asarray(changed), quality=60)
    making.save(tmp_path / "data/val/other.jpg", np.asarray(photographs[3]))
    command("check", "dataset=image_folder", f"dataset.root={tmp_path}/data", f"output={tmp_path}")
    [problem] = json.loads((tmp_path / "check.json").read_text())["problems"]
    assert (problem["where"][-8:], problem["cause"][-11:]) == ("copy.jpg", "chelsea.png")


def test_a_copied_sample_loads_like_the_built_in_one(tmp_path, capsys):
    command("sample", "dataset=image_masks", f"output={tmp_path / 'copy'}")
    copied = pipelines.load("dataset=image_masks", f"dataset.root={tmp_path / 'copy'}")
    built_in = pipelines.load("dataset=image_masks")
    assert_same(joined(copied.batches("val")), joined(built_in.batches("val")))
    assert "exists" in refusal(capsys, "sample", f"output={tmp_path / 'copy'}")


@pytest.mark.slow
def test_class_fractions_and_the_baseline_count_all_mask_pixels(tmp_path):
    mask = np.ones((40, 40), np.uint8)
    mask[14:26, 14:26], mask[0] = 0, 255  # the rare class fills the centre
    for name in ("train/{}/a.png", "val/{}/b.png"):
        making.save_apart(tmp_path / "data" / name.format("images"), making.noise(40, 40, 3))
        making.save(tmp_path / "data" / name.format("masks"), mask)
    data = ("dataset=image_masks", f"dataset.root={tmp_path / 'data'}", "dataset.size=12")
    command("check", *data, f"output={tmp_path / 'check.json'}")
    found = json.loads((tmp_path / "check.json").read_text())["splits"]["val"]["pixel_shares"]
    assert found == pytest.approx({"0": 144 / 1600, "1": 1416 / 1600, "(ignored)": 40 / 1600})
    run = train(tmp_path / "run", *data, "model.widths=[4,8]", "trainer.max_steps=1")
    assert results(run)["metrics"]["baseline/pixel_accuracy"] == pytest.approx(1416 / 1560)
