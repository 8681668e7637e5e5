"""The file index, and the label parser that lists and tables share."""

from collections import Counter

import pytest

from pipelines import UserError
from pipelines.data.index import FileIndex
from pipelines.io import folders
from tests.boxes import text
from tests.datasets.test_predefined_splits import FOLDER_DATASETS, by_lists, opened, photo


@pytest.mark.parametrize(("dataset", "write"), FOLDER_DATASETS)
def test_each_folder_is_listed_once(tmp_path, monkeypatch, dataset, write):
    by_lists(tmp_path, write)
    listed, list_folder = Counter(), folders.list_folder

    def counted(folder):
        listed[str(folder)] += 1
        return list_folder(folder)

    monkeypatch.setattr(folders, "list_folder", counted)
    name, *overrides = dataset.split()
    opened(name, tmp_path, *overrides)
    assert set(listed.values()) == {1}


def test_the_index_lists_the_files_that_no_reader_claimed(tmp_path):
    photo(tmp_path / "images/a.png", 0)
    used, other = (text(tmp_path / f"labels/{name}.txt", "") for name in "ab")
    index = FileIndex(tmp_path)
    assert (index.images, index.non_image_files) == (
        ["images/a.png"],
        ["labels/a.txt", "labels/b.txt"],
    )
    index.claim([used])
    assert index.find_unclaimed() == [str(other)]


def test_unknown_files_among_the_images_are_counted_and_split_lists_are_not(tmp_path, caplog):
    by_lists(tmp_path, lambda root, number: photo(root / f"img{number}.png", number))
    text(tmp_path / "scan.dng", "")
    opened("degraded", tmp_path)
    assert "ignored files that are not in a supported image format: 1 .dng." in caplog.text


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["01", "02", "10"], ("01", "02", "10")),
        (["10", "9", "1"], ("1", "9", "10")),
        (["1.0", "0.0", "1"], ("0", "1")),
        (["dog", "cat", "dog"], ("cat", "dog")),
    ],
)
def test_a_file_has_the_same_labels_as_a_list_and_as_a_table(tmp_path, labels, classes):
    for number in range(3):
        photo(tmp_path / f"{number}.png", number)
    lines = (f"{number}.png,{label}" for number, label in enumerate(labels))
    text(tmp_path / "train.csv", "\n".join(["image,label", *lines]))
    settings = "dataset.train_list=train.csv", "dataset.val_fraction=0"
    as_list, as_table = (opened(k, tmp_path, *settings) for k in ("image_list", "image_table"))
    assert as_list.schema.classes == as_table.schema.classes == classes
    assert list(as_list.get_column("train", "label")) == list(as_table.get_column("train", "label"))


def test_a_list_with_the_label_first_gets_an_error_that_suggests_image_table(tmp_path):
    photo(tmp_path / "0.png", 0)
    table = text(tmp_path / "train.csv", "label,image\ncat,0.png")
    with pytest.raises(
        UserError, match=r"line 2: it has no label after its path.*dataset=image_table"
    ):
        opened("image_list", tmp_path, f"dataset.train_list={table}")
    assert opened("image_table", tmp_path, f"dataset.train_list={table}").schema.classes == ("cat",)
