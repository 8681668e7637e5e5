"""What holds for every dataset: its table pickles, it takes any size, and it logs its layout."""

import logging
import pickle
import sys
import zipfile

import numpy as np
import pytest

import pipelines
from pipelines import UserError, datasets
from pipelines.config.composing import CONF, compose
from pipelines.io import archives
from pipelines.runs.experiment import Experiment
from tests import making
from tests.driving import PROJECT, TINY, assert_same, joined, process, results, train

DATASETS = sorted(path.stem for path in CONF.glob("dataset/[!_]*.yaml"))
WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
from pipelines.commands import main
for name in sys.argv[1:]:
    main(["check", f"dataset={name}", "dataset.size=16"])
"""


@pytest.mark.parametrize("dataset", DATASETS)
def test_the_table_pickles_and_the_layout_is_logged(dataset, caplog):
    with caplog.at_level(logging.INFO, "pipelines"):
        data = Experiment(compose([f"dataset={dataset}"])).load_data()
    told = "\n".join(each.message for each in caplog.records if each.levelno == logging.INFO)
    assert told.startswith(f"Read {data.root} as ")
    assert f"\n{len(data.splits['train']):,} train, {len(data.splits['val']):,} val" in told
    assert told.count("\n") in (1, 2)
    last = len(data.table) - 1
    expected, copy = data.load(last), pickle.loads(pickle.dumps(data))
    assert_same(copy.load(last), expected)


@pytest.mark.slow
@pytest.mark.parametrize("dataset", DATASETS)
def test_any_dataset_takes_a_height_and_a_width(dataset):
    pipe = pipelines.load(
        f"dataset={dataset}", "dataset.size=[12,20]", "dataset.limit=4", "aug=none"
    )
    batch = joined(pipe.batches("train", epochs=1))
    for name in pipe.schema.image_names:
        assert batch[name].shape[:3] == (4, 12, 20)


def test_a_users_dataset_takes_a_size_too():
    conf = PROJECT / "examples/own_project/conf"
    pipe = pipelines.load(
        "dataset=discs", f"dataset.root={conf.parent}", "dataset.size=[12,20]", config_dir=conf
    )
    assert pipe.load_train_batch(0)["image"].shape[1:3] == (12, 20)


@pytest.mark.slow
def test_check_needs_no_tensorflow(tmp_path):
    done = process(sys.executable, "-c", WITHOUT_TENSORFLOW, *DATASETS, cwd=tmp_path)
    assert done.stdout.count("0 errors") == len(DATASETS) == len(datasets.__all__) - 3, done.stderr


@pytest.mark.parametrize("word", ["val", "valid", "Validation", "dev", "eval"])
def test_names_for_val_work_in_folders_lists_tables_and_columns(tmp_path, word):
    names = {"train": ["train/a/0.png", "train/b/1.png"], word: [f"{word}/a/2.png"]}
    for split, files in names.items():
        for file in files:
            making.save_apart(tmp_path / file, making.noise(4, 4, 3))
        (tmp_path / f"{split}.txt").write_text("".join(f"{file} {file[-7]}\n" for file in files))
        (tmp_path / f"{split}.csv").write_text("".join(f"{file},{file[-7]}\n" for file in files))
    rows = (f"{file},{file[-7]},{split}\n" for split, files in names.items() for file in files)
    (tmp_path / "all.tsv").write_text("file,label,split\n" + "".join(rows))
    in_a_column = ("dataset=image_table", "dataset.train_list=all.tsv", "dataset.val_list=[]")
    for chosen in (
        ["dataset=image_folder"],
        ["dataset=image_list"],
        ["dataset=image_table"],
        in_a_column,
    ):
        data = Experiment(compose([*chosen, f"dataset.root={tmp_path}"])).load_data()
        assert data.get_column("val", "path").tolist() == names[word]


@pytest.mark.slow
def test_a_zip_member_over_the_size_limit_is_never_decompressed(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(12):
            image = making.encoded(making.noise(8, 8, 3, seed=number))
            archive.writestr(f"{number % 2}/{number}.png", image)
        archive.writestr("0/vast.png", bytes(1 << 20))
    opened, open_file = [], archives.open_file
    monkeypatch.setattr(archives, "open_file", lambda p: opened.append(str(p)) or open_file(p))
    data = ("dataset=image_folder", f"dataset.root={tmp_path}/data.zip", "dataset.size=8", *TINY)
    data += ("dataset.max_record_bytes=9000", "trainer.max_steps=1")
    with pytest.raises(UserError, match=r"vast\.png: the file is over 9,000 bytes"):
        pipelines.train(*data, "logger=none", folder=tmp_path / "refused")
    assert results(train(tmp_path / "run", *data, "loader.on_bad_file=skip"))["bad_examples"] == 1
    assert np.mean([path.endswith("vast.png") for path in opened]) == 0
