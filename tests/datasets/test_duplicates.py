"""Duplicates of one photograph never end up in two splits, in any dataset, by default."""

import shutil

import numpy as np
import pytest

from pipelines import UserError
from pipelines.data.splits import duplicates
from tests import making
from tests.boxes import text
from tests.datasets.test_predefined_splits import (
    FOLDER_DATASETS,
    LIST_DATASETS,
    TABLE_DATASETS,
    numbers_by_split,
    opened,
    photo,
)

PHOTOGRAPHS = 12
FOLDS = [("dataset.folds=3", f"dataset.fold={fold}") for fold in range(3)]


def photographs_in(data, split):
    """Images n and n + PHOTOGRAPHS show one photograph."""
    return {number % PHOTOGRAPHS for number in numbers_by_split(data)[split]}


def assert_kept_together(dataset, root):
    name, *overrides = dataset.split()
    validated = []
    for fold in FOLDS:
        data = opened(name, root, *overrides, *fold)
        assert not photographs_in(data, "train") & photographs_in(data, "val")
        validated += numbers_by_split(data)["val"]
    assert len(validated) == 2 * PHOTOGRAPHS


def write_with_copies(root, write):
    paths = [write(root, number) for number in range(2 * PHOTOGRAPHS)]
    for original, copy in zip(paths[:PHOTOGRAPHS], paths[PHOTOGRAPHS:], strict=True):
        shutil.copy(original, copy)


@pytest.mark.parametrize(("dataset", "write"), FOLDER_DATASETS)
def test_identical_files_stay_in_one_split(tmp_path, dataset, write):
    """The masks here are identical too, which must not relate their examples."""
    write_with_copies(tmp_path, write)
    assert_kept_together(dataset, tmp_path)


@pytest.mark.parametrize(("dataset", "write"), FOLDER_DATASETS)
def test_roboflow_augmentations_stay_in_one_split(tmp_path, dataset, write):
    for number in range(2 * PHOTOGRAPHS):
        write(tmp_path, number)
        # A folder of object masks is named after its image too.
        for path in [*tmp_path.rglob(f"img{number}.*"), *tmp_path.rglob(f"img{number}")]:
            path.rename(path.with_stem(f"img{number % PHOTOGRAPHS}_jpg.rf.{number:032x}"))
    assert_kept_together(dataset, tmp_path)


@pytest.mark.parametrize("layout", TABLE_DATASETS + LIST_DATASETS, ids=lambda layout: layout[0])
@pytest.mark.parametrize("is_roboflow", [False, True])
def test_duplicates_in_lists_and_tables_stay_in_one_split(tmp_path, layout, is_roboflow):
    dataset, name, header, cells = layout
    lines = [header]
    for number in range(2 * PHOTOGRAPHS):
        original = number % PHOTOGRAPHS
        path = f"img{original}_jpg.rf.{number:032x}.png" if is_roboflow else f"img{number}.png"
        photo(tmp_path / "images" / path, number if is_roboflow else original)
        if dataset == "edof_pairs":
            photo(tmp_path / cells(number), 100 + number)
        lines.append(f"images/{path},{cells(number)}")
    text(tmp_path / name.format("train"), "\n".join(lines))
    assert_kept_together(dataset, tmp_path)


def test_records_with_one_image_and_different_labels_stay_in_one_split(tmp_path):
    images = [making.encoded(np.full((8, 8, 3), level, np.uint8)) for level in range(PHOTOGRAPHS)]
    records = (
        making.example(image__encoded=image, image__class__label=label)
        for label in (0, 1)
        for image in images
    )
    making.tfrecords(tmp_path / "train.tfrecords", records)
    for fold in FOLDS:
        splits = opened("image_shards", tmp_path, *fold).splits
        assert not set(splits["train"] % PHOTOGRAPHS) & set(splits["val"] % PHOTOGRAPHS)


@pytest.mark.parametrize(("dataset", "write"), FOLDER_DATASETS)
def test_a_duplicate_of_a_val_or_test_image_is_left_out_of_train(tmp_path, dataset, write, caplog):
    splits = ["train"] * 4 + ["val", "val", "test"]
    paths = [write(tmp_path / split, number) for number, split in enumerate(splits)]
    shutil.copy(paths[4], paths[0])
    shutil.copy(paths[6], paths[2])
    name, *overrides = dataset.split()
    data = opened(name, tmp_path, *overrides)
    assert numbers_by_split(data) == {"train": [1, 3], "val": [4, 5], "test": [6]}
    assert "left out of train (2 in all)" in caplog.text


def test_a_train_split_of_only_duplicates_is_rejected(tmp_path):
    for split in ("train", "val"):
        photo(tmp_path / f"{split}/a/img0.png", 0)
    with pytest.raises(UserError, match="is a duplicate of"):
        opened("image_folder", tmp_path)


def test_files_are_hashed_only_while_they_tie_and_only_once(tmp_path, monkeypatch, own_cache):
    pixels = making.noise(64, 64, 3)
    for number, level in enumerate([0, 0, 1]):  # The third differs only in its last bytes.
        pixels[0, -1] = level
        making.save(tmp_path / f"data/a/img{number}.bmp", pixels)
    making.save(tmp_path / "data/a/img3.bmp", making.noise(64, 64, 3, seed=1))
    making.save(tmp_path / "data/a/img4.bmp", making.noise(60, 60, 3))
    read = {"_hash_sample": [], "_hash_whole": []}
    for name, paths in read.items():

        def counted(path, paths=paths, function=getattr(duplicates, name)):  # noqa: B008
            paths.append(int(path[-5]))
            return function(path)

        monkeypatch.setattr(duplicates, name, counted)
    for fold in FOLDS:
        val = set(numbers_by_split(opened("image_folder", tmp_path / "data", *fold))["val"])
        assert len(val & {0, 1}) in (0, 2)
    assert [sorted(paths) for paths in read.values()] == [[0, 1, 2, 3], [0, 1, 2]]


def test_a_file_that_becomes_a_duplicate_is_noticed(tmp_path):
    train = [photo(tmp_path / f"train/a/img{number}.bmp", number) for number in range(3)]
    val = photo(tmp_path / "val/a/img3.bmp", 3)
    assert numbers_by_split(opened("image_folder", tmp_path))["train"] == [0, 1, 2]
    train[1].write_bytes(val.read_bytes())
    assert numbers_by_split(opened("image_folder", tmp_path))["train"] == [0, 2]
