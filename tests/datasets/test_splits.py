"""Holding out validation examples by fraction, fold and group, and numbering the classes."""

import numpy as np
import pytest

from pipelines import UserError
from tests import making
from tests.driving import column, load


def listed(root, labels, val=None):
    for name, start, each in (("train.txt", "", labels), ("val.txt", "v", val)):
        if each:
            lines = (f"{start}{i}.jpg {label}\n" for i, label in enumerate(each))
            (root / name).write_text("".join(lines))
    return root


def test_holdout_is_stratified_independent_of_the_seed_and_stable(tmp_path):
    labels = [0] * 100 + [1] * 30 + [2] * 2
    pipe = load("image_list", listed(tmp_path, labels))
    held = set(column(pipe, "val", "path"))
    assert np.bincount(column(pipe, "val", "label")).tolist() == [10, 3, 1]
    assert pipe.count("train") == 118
    assert not held & set(column(pipe, "train", "path"))
    assert held == set(column(load("image_list", tmp_path, "seed=5"), "val", "path"))
    grown = load("image_list", listed(tmp_path, [*labels, 0, 1]))
    assert len(held - set(column(grown, "val", "path"))) <= 2


def test_cifars_test_file_is_val_until_a_fraction_is_held_out(tmp_path):
    root = making.cifar(tmp_path)
    assert load("cifar", root).count("val") == 13
    pipe = load("cifar", root, "dataset.val_fraction=0.2", "dataset.limit=12")
    assert [pipe.count(split) for split in ("train", "val", "test")] == [12, 8, 13]
    assert np.bincount(column(pipe, "train", "label")).tolist() == [3, 3, 3, 3]


@pytest.mark.parametrize(
    ("train", "val", "overrides", "classes", "slots"),
    [
        ([10, 2], [7], [], ("2", "7", "10"), [1]),
        ([1, 3], [3], ["dataset.num_classes=3"], ("1", "2", "3"), [2]),
        ([0, 2], [2], ["dataset.num_classes=4"], ("0", "1", "2", "3"), [2]),
        (["dog", "cat"], ["dog"], [], ("cat", "dog"), [1]),
        (["7", "a"], ["a"], ["dataset.mixed_labels=true"], ("7", "a"), [1]),
    ],
)
def test_all_splits_share_the_same_class_indices(tmp_path, train, val, overrides, classes, slots):
    pipe = load("image_list", listed(tmp_path, train, val), *overrides)
    assert (pipe.schema.classes, column(pipe, "val", "label")) == (classes, slots)


def test_invalid_labels_are_rejected_with_their_line(tmp_path):
    with pytest.raises(UserError, match=r"train\.txt, line 3: the label 3 is not one of the 3"):
        load("image_list", listed(tmp_path, [0, 1, 3]), "dataset.num_classes=3")
    with pytest.raises(UserError, match=r"train\.txt, line 2: 1O .*mixed_labels"):
        load("image_list", listed(tmp_path, [0, "1O", 3]))
    with pytest.raises(UserError, match=r"gone\.txt: no such file"):
        load("image_list", listed(tmp_path, [0, 1]), "dataset.val_list=gone.txt")


def test_folders_with_symlinks_hidden_files_and_mixed_extensions_load(tmp_path):
    root, image = tmp_path / "my [1] data", making.noise(4, 4, 3)
    for name in ("train/cat/b.JPG", "train/cat/deep/a.png", "val/dog/c.Jpeg", "train/.git/x.png"):
        making.save_apart(root / name, image)
    making.save(tmp_path / "elsewhere/d.webp", image)
    (root / "train/dog").symlink_to(tmp_path / "elsewhere")
    (root / "train/cat/loop").symlink_to(root / "train/cat")
    for name in (
        "train/cat/._b.JPG",
        "train/cat/Thumbs.db",
        "train/__MACOSX/cat/b.jpg",
        "train/notes.txt",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    pipe = load("image_folder", root)
    assert column(pipe, "train", "path") == [
        "train/cat/b.JPG",
        "train/cat/deep/a.png",
        "train/dog/d.webp",
    ]
    assert (pipe.schema.classes, column(pipe, "val", "label")) == (("cat", "dog"), [1])
    making.save(root / "train/stray.png", image)
    with pytest.raises(UserError, match=r"stray\.png: .*beside the class folders"):
        load("image_folder", root)


def test_a_class_called_train_is_a_class(tmp_path):
    for name in ("bus", "train"):
        making.save(tmp_path / name / "a.png", making.noise(4, 4, 3))
    assert load("image_folder", tmp_path).schema.classes == ("bus", "train")


def test_splits_under_other_names_do_not_become_the_classes(tmp_path):
    for name in ("train/cat", "train/dog", "held/cat", "held/dog"):
        making.save(tmp_path / name / "a.png", making.noise(4, 4, 3))
    with pytest.raises(UserError, match="look like splits"):
        load("image_folder", tmp_path)
    for path in tmp_path.glob("held/*/a.png"):
        path.unlink()
    assert load("image_folder", tmp_path).schema.classes == ("cat", "dog")


def test_strip_prefix_does_not_change_the_held_out_examples(tmp_path):
    (tmp_path / "train.txt").write_text("".join(f"/old/{i}.jpg 0\n" for i in range(50)))
    there, here = (
        load("image_list", tmp_path, f"dataset.strip_prefix={p}") for p in ("null", "/old")
    )
    assert [f"/old/{path}" for path in column(here, "val", "path")] == column(there, "val", "path")


def held_out(root, folds, *overrides):
    pipes = [
        load("image_list", root, f"dataset.folds={folds}", f"dataset.fold={k}", *overrides)
        for k in range(folds)
    ]
    assert all(not set(column(p, "val", "path")) & set(column(p, "train", "path")) for p in pipes)
    return pipes


def test_folds_cover_train_once_and_are_stratified(tmp_path):
    pipes = held_out(listed(tmp_path, [0] * 50 + [1] * 11 + [2] * 2, val=[0]), 5)
    assert sorted(p for pipe in pipes for p in column(pipe, "val", "path")) == sorted(
        f"{i}.jpg" for i in range(63)
    )
    counts = np.array([np.bincount(column(pipe, "val", "label"), minlength=3) for pipe in pipes])
    assert np.ptp(counts, axis=0).tolist() == [0, 1, 1]
    assert pipes[0].count("test") == 1
    for wrong in (
        ["dataset.fold=1"],
        ["dataset.folds=2", "dataset.fold=2"],
        ["dataset.folds=2", "dataset.val_fraction=0.1"],
    ):
        with pytest.raises(UserError, match=r"dataset\.fold"):
            load("image_list", tmp_path, *wrong)


def test_a_group_stays_in_one_split(tmp_path):
    frames = np.random.default_rng(0).integers(1, 12, 60)
    lines = [f"video{v}_{f}.jpg {v % 3}\n" for v, count in enumerate(frames) for f in range(count)]
    (tmp_path / "train.txt").write_text("".join(lines))
    grouped = r"dataset.group_column=(video\d{1,2})_"
    pipes = [
        *held_out(tmp_path, 5, grouped),
        load("image_list", tmp_path, grouped, "dataset.val_fraction=0.2"),
    ]
    for pipe in pipes:
        train, val = (
            {path.partition("_")[0] for path in column(pipe, s, "path")} for s in ("train", "val")
        )
        assert not train & val
        shares = np.bincount(column(pipe, "val", "label")) / np.bincount(np.arange(60) % 3, frames)
        assert shares == pytest.approx([0.2] * 3, abs=0.05)
    assert sum(pipe.count("val") for pipe in pipes[:5]) == len(lines)
    with pytest.raises(UserError, match="is not in video0_0"):
        load("image_list", tmp_path, "dataset.group_column=patient")


def test_a_group_column_is_obeyed_and_a_group_in_two_splits_is_rejected(tmp_path):
    rows = [f"{n}.jpg,{'ab'[n % 2]},p{n // 10}\n" for n in range(40)]
    (tmp_path / "train.csv").write_text("file,label,patient\n" + "".join(rows))
    grouped = ("dataset.group_column=patient", "dataset.image_root=.")
    held = column(load("image_table", tmp_path, *grouped), "val", "path")
    assert (len(held), len({int(path[:-4]) // 10 for path in held})) == (10, 1)
    (tmp_path / "val.csv").write_text("file,label,patient\n41.jpg,a,p9\n42.jpg,a,p1")
    with pytest.raises(UserError, match=r"train\.csv, row 12: .* a group with .*val\.csv, row 3"):
        load("image_table", tmp_path, *grouped)
    assert load("image_table", tmp_path, *grouped, "dataset.on_overlap=drop").count("train") == 30
