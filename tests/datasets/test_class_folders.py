"""Class folders as archives unpack them give the right splits and classes, or a helpful error."""

import json

import pytest

from pipelines import UserError
from tests import making
from tests.driving import column, command, load


def tree(root, folders):
    for seed, folder in enumerate(folders.split()):
        making.save(root / folder / f"{seed}.png", making.noise(4, 4, 3, seed=seed))
    return root


def found(root, *overrides):
    pipe = load("image_folder", root, "dataset.val_fraction=0", *overrides)
    return {
        name: " ".join(pipe.schema.classes[slot] for slot in column(pipe, name, "label"))
        for name in pipe.data.splits
    }


@pytest.mark.parametrize(
    ("folders", "expected", "told"),
    [
        ("a b", {"train": "a b"}, ""),
        ("photos/photos/a photos/photos/b", {"train": "a b"}, ""),
        ("set/train/a set/train/b set/val/b", {"train": "a b", "val": "b"}, ""),
        ("train/train/a train/train/b test/test", {"train": "a b"}, "not used as test"),
        (
            "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b seg_pred/seg_pred",
            {"train": "a b", "test": "b"},
            "seg_pred: not used",
        ),
        ("Training/a Training/b Testing/a", {"train": "a b", "test": "a"}, ""),
        ("TrainSet/a TrainSet/b valid_data/a", {"train": "a b", "val": "a"}, ""),
        ("train/a train/b dev/a eval_old", {"train": "a b", "val": "a"}, "eval_old: not used"),
        ("train/a train/b test1", {"train": "a b"}, "test1: not used as test"),
        ("train/a train/b extra", {"train": "a b"}, "extra: not used"),
        ("train/01 train/02 val/1 val/2", {"train": "01 02", "val": "01 02"}, ""),
        ("train/Big_cat train/dog val/big-cat", {"train": "Big_cat dog", "val": "Big_cat"}, ""),
        ("train/a/images train/b/images val/images", {"train": "a b"}, "val/images is not a class"),
        ("train/a train/b val/a/x val/a/y", {"train": "a b", "val": "a a"}, ""),
        ("train/a train/b val/b val/c", {"train": "a b", "val": "b c"}, "no example of c"),
        ("bus bullet_train test_tube", {"train": "bullet_train bus test_tube"}, ""),
        ("bus/x bus/y train/p train/q", {"train": "bus bus train train"}, ""),
    ],
)
def test_folder_layouts_give_the_expected_splits_and_classes(
    tmp_path, caplog, folders, expected, told
):
    assert found(tree(tmp_path, folders)) == expected
    assert told in caplog.text
    assert bool(told) == ("WARNING" in caplog.text)


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train/a train/b val/c val/d", "has no class of"),
        ("train/a train/b test1/a test2/b", "test1 and test2"),
        ("val/a val/b test/a test/b", "look like splits"),
    ],
)
def test_ambiguous_layouts_are_rejected(tmp_path, folders, cause):
    with pytest.raises(UserError, match=cause):
        found(tree(tmp_path, folders))


def test_tiny_imagenet_val_labels_are_read_from_its_annotations_file(tmp_path):
    tree(tmp_path, "train/n01/images train/n02/images val/images val/images test/images")
    (tmp_path / "val/val_annotations.txt").write_text(
        "2.png\tn02\t0\t0\t9\t9\n3.png\tn01\t0\t0\t9\t9"
    )
    assert found(tmp_path) == {"train": "n01 n02", "val": "n02 n01"}


def test_ignored_files_and_folders_are_reported_in_the_log_and_by_check(tmp_path, caplog):
    root = tree(tmp_path / "data", "train/a train/a train/b train/b")
    for name in ("train/a/x.CR2", "train/b/y.cr2", "train/b/z.mp4", "val/.keep", "train/c/.keep"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    load("image_folder", root)
    command("check", "dataset=image_folder", f"dataset.root={root}", f"output={tmp_path}")
    checked = json.dumps(json.loads((tmp_path / "check.json").read_text())["problems"])
    for told in (
        "2 .cr2, 1 .mp4",
        "not used as val: it has no images",
        "not used as a class: it has no images",
    ):
        assert told in caplog.text
        assert told in checked
