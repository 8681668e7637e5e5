"""What a run or its ancestors trained on is never scored, and its classes keep their meaning."""

import shutil

import pytest

import pipelines
from tests import boxes, making
from tests.driving import EACH_TASK, SMALL, command, refusal, rows_of, train

BRIEFLY = ("trainer.max_steps=1", "aug=none")


def class_folders(root, numbers):
    for number in numbers:
        making.save(root / f"{'ab'[number % 2]}/{number}.png", making.noise(8, 8, 3, seed=number))
    return root


def scored(run, output, *overrides):
    command("mistakes", f"run={run}", f"output={output}", *overrides)
    return sorted(int(row["path"].split("/")[-1][:-4]) for row in rows_of(output / "mistakes.csv"))


@pytest.mark.slow
def test_examples_that_any_ancestor_trained_on_are_never_scored(tmp_path):
    def trained(name, *overrides):
        data = "dataset=image_folder", f"dataset.root={tmp_path / name}", *SMALL["image_folder"]
        return train(tmp_path / f"run-{name}", *data, *BRIEFLY, *overrides)

    class_folders(tmp_path / "first", [0, 1])
    class_folders(tmp_path / "second", [2, 3])
    class_folders(tmp_path / "third/train", [4, 5])
    class_folders(tmp_path / "third/val", [0, 3, 6, 7])
    class_folders(tmp_path / "third/test", [1, 2, 8, 9])
    first = trained("first", "dataset.val_fraction=0")
    second = trained("second", "dataset.val_fraction=0", f"init_from={first}")
    third = trained("third", f"init_from={second}")
    for gone in (first, second, tmp_path / "first", tmp_path / "second"):
        shutil.rmtree(gone)
    assert len(rows_of(third / "predictions.csv")) == 2
    assert scored(third, tmp_path / "val") == [6, 7]
    assert scored(third, tmp_path / "test", "split=test") == [8, 9]
    other = class_folders(tmp_path / "other", [0, 2, 4, 10, 11])
    assert scored(third, tmp_path / "others", f"dataset.root={other}") == [10, 11]


@pytest.mark.slow
def test_a_resume_with_swapped_class_names_is_rejected(tmp_path, capsys):
    root = boxes.yolo(tmp_path / "data")
    run = train(tmp_path / "run", *EACH_TASK["detect"], f"dataset.root={root}", *BRIEFLY)
    names = root / "data.yaml"
    names.write_text(names.read_text().replace("{0: cat, 1: dog}", "{0: dog, 1: cat}"))
    message = refusal(capsys, "train", f"resume={run}", "trainer.max_steps=2")
    assert "not what this run began with" in message
    assert pipelines.open_run(run).results["step"] == 1
