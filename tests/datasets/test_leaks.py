"""No file and no group is in two splits, and the cache never changes a batch."""

import os
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from pipelines import UserError
from pipelines.config.composing import compose
from pipelines.core.settings import LoaderSettings
from pipelines.loading.pipeline import Pipeline
from pipelines.runs.experiment import Experiment
from tests import making
from tests.driving import assert_same, column, load, read_whole

FOLDS = [("dataset.folds=3", f"dataset.fold={fold}") for fold in range(3)]


def opened(dataset, root, *overrides):
    return Experiment(
        compose([f"dataset={dataset}", f"dataset.root={root}", *overrides])
    ).load_data()


def flat(path, level):
    """Write an image of one grey level, by which a test can identify it."""
    return making.save(path, np.full((4, 4, 3), level, np.uint8))


def levels(data, split, field="image"):
    return [int(data.load(row)[field][0, 0, 0]) for row in data.splits[split]]


@pytest.mark.parametrize(
    "spelling",
    ["{}.png", "./{}.png", "in/../{}.png", "{root}/{}.png", "soft/{}.png", "hard/{}.png"],
)
def test_a_file_stays_in_one_split_however_it_is_named(tmp_path, spelling):
    for folder in ("in", "soft", "hard"):
        (tmp_path / folder).mkdir()
    for number in range(12):
        path = flat(tmp_path / f"{number}.png", number)
        if spelling.startswith(("soft", "hard")):
            link = os.symlink if spelling.startswith("soft") else os.link
            link(path, tmp_path / spelling.format(number))
    names = [
        *(f"{n}.png" for n in range(12)),
        *(spelling.format(n, root=tmp_path) for n in range(8)),
    ]
    (tmp_path / "train.txt").write_text("".join(f"{name} 0\n" for name in names))
    held = []
    for division in (*FOLDS, ["dataset.val_fraction=0.5"]):
        data = opened("image_list", tmp_path, "dataset.size=4", *division)
        assert not set(levels(data, "train")) & set(levels(data, "val"))
        held += levels(data, "val") * (division in FOLDS)
    assert sorted(held) == sorted([*range(12), *range(8)])
    (tmp_path / "val.txt").write_text(f"{spelling.format(11, root=tmp_path)} 0\n")
    with pytest.raises(
        UserError, match=r"train\.txt, line 12: .*val\.txt, line 1.*on_overlap=drop"
    ):
        opened("image_list", tmp_path)
    kept = opened("image_list", tmp_path, "dataset.size=4", "dataset.on_overlap=drop")
    assert (set(levels(kept, "train")), levels(kept, "val")) == (set(range(11)), [11])


def test_pairs_that_are_chained_by_their_files_stay_together(tmp_path):
    for number in range(40):
        flat(tmp_path / f"{number}.png", number)
    # In each run of four, one line's target is the next one's input.
    lines = (f"{n}.png {n + 1}.png\n" for n in range(40) if n % 4 != 3)
    (tmp_path / "train_pair.lst").write_text("".join(lines))
    for division in FOLDS:
        data = opened("edof_pairs", tmp_path, *division)
        train, val = ({n // 4 for n in levels(data, s, "target")} for s in ("train", "val"))
        assert (train & val, len(train | val)) == (set(), 10)


@pytest.mark.parametrize(
    ("first", "second"),
    [("{}", "{}.0"), ("{}", "00{}"), ("{}", '"{},0"'), ("P-{}", "p0{}"), ("é{}", "E\u0301 {}")],
)
def test_a_group_stays_in_one_split_however_it_is_spelled(tmp_path, first, second):
    rows = (
        f"{n}.jpg,{'ab'[n % 2]},{(first, second)[n % 4 > 1].format(n // 4)}\n" for n in range(48)
    )
    (tmp_path / "train.csv").write_text("file,label,patient\n" + "".join(rows))
    for division in FOLDS:
        pipe = load(
            "image_table",
            tmp_path,
            "dataset.group_column=patient",
            "dataset.image_root=.",
            *division,
        )
        train, val = ({int(p[:-4]) // 4 for p in column(pipe, s, "path")} for s in ("train", "val"))
        assert (train & val, len(val)) == (set(), 4)


def test_a_file_in_two_splits_by_symlink_or_split_column_is_rejected(tmp_path):
    for name in ("train/a/0.png", "train/a/1.png", "train/b/2.png"):
        flat(tmp_path / "folders" / name, 0)
    (tmp_path / "folders/test/a").mkdir(parents=True)
    (tmp_path / "folders/test/a/x.png").symlink_to(tmp_path / "folders/train/a/1.png")
    with pytest.raises(UserError, match=r"train/a/1\.png: it shares a file with .*test/a/x\.png"):
        opened("image_folder", tmp_path / "folders")
    (tmp_path / "all.csv").write_text("file,label,split\n0.png,a,train\n1.png,b,train\n0.png,a,val")
    with pytest.raises(UserError, match=r"row 2: it shares a file with .*row 4"):
        opened("image_table", tmp_path, "dataset.image_root=folders/train/a")


@pytest.mark.slow
def test_one_long_group_name_does_not_inflate_memory(tmp_path):
    rows = (f"{n}.jpg,{n % 2},{'x' * 8000 if n == 5 else n // 9}\n" for n in range(20_000))
    (tmp_path / "train.csv").write_text("file,label,patient\n" + "".join(rows))
    tracemalloc.start()
    data = opened("image_table", tmp_path, "dataset.group_column=patient", "dataset.image_root=.")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(data.splits["val"]) == pytest.approx(2000, abs=20)
    assert peak < 60e6  # 8,000 characters in each row would be 640 MB


def test_five_folds_share_one_cache(tmp_path, own_cache):
    root = making.image_list(tmp_path / "data", count=15)
    (root / "val.txt").unlink()
    for fold in range(5):
        pipe = load("image_list", root, "dataset.size=7", "dataset.folds=5", f"dataset.fold={fold}")
        assert pipe.get_reader("train").cache
        assert pipe.get_reader("val").cache
    assert [path.stat().st_size for path in own_cache.glob("decoded/*/*.bin")] == [15 * 8 * 8 * 3]


class Root:
    """Rows of an image, a partner and a class, written in a dataset's format. Levels are ids."""

    def __init__(self, dataset, folder, random):
        self.dataset, self.folder, self.random = dataset, folder, random
        self.levels = {file: file for file in range(24)}
        self.rows = [[file, *self.rest()] for file in (*range(12), *random.integers(12, size=4))]

    def rest(self):
        return [12 + self.random.integers(12), self.random.integers(2)]

    def edit(self):
        row, kind = self.random.integers(len(self.rows)), self.random.integers(5)
        if kind == 0:
            self.rows[row][1:] = self.rest()
        elif kind == 1:
            self.levels[self.rows[row][0]] = max(self.levels.values()) + 1
        elif kind == 2:
            self.rows.insert(row, [self.random.integers(12), *self.rest()])
        elif kind == 3:
            del self.rows[row]
        else:
            self.random.shuffle(self.rows)

    def write(self):
        for file, level in self.levels.items():
            path = self.folder / f"{file}.bmp"
            if not path.exists() or Image.open(path).getpixel((0, 0))[0] != level:
                flat(path, level)
        name, line = {
            "image_list": ("train.txt", "{0}.bmp {2}\n"),
            "image_table": ("train.csv", "{0}.bmp,{2}\n"),
            "edof_pairs": ("train_pair.lst", "{0}.bmp {1}.bmp\n"),
            "landmarks": ("train.txt", "{0}.bmp 0.{1} 0.{2}\n"),
            "image_shards": ("train-0", None),
        }[self.dataset]
        if line:
            return (self.folder / name).write_text("".join(line.format(*row) for row in self.rows))
        images = {
            row[0]: ((self.folder / f"{row[0]}.bmp").read_bytes(), row[2]) for row in self.rows
        }
        records = (
            making.example(
                image__encoded=image, image__filename=b"a.bmp", image__class__label=int(n)
            )
            for image, n in images.values()
        )
        return making.tfrecords(self.folder / name, records)


@pytest.mark.parametrize(
    "dataset", ["image_list", "image_table", "edof_pairs", "landmarks", "image_shards"]
)
@pytest.mark.slow
def test_random_edits_and_folds_keep_the_cache_correct_and_leak_nothing(tmp_path, dataset):
    root = Root(dataset, tmp_path, np.random.default_rng(list(dataset.encode())))
    settings = (f"dataset={dataset}", f"dataset.root={tmp_path}", "dataset.size=4", "aug=none")
    settings += ("dataset.repeated_images=keep",) * (dataset in ("image_list", "image_table"))
    experiments = [Experiment(compose([*settings, *fold])) for fold in FOLDS]
    for _ in range(12):
        root.write()
        for experiment in experiments:
            data, sides = experiment.load_data(), []
            cached = experiment.build_pipeline(data)
            plain = Pipeline(data, {}, batch_size=1, seed=0, settings=LoaderSettings(cache=False))
            for split in ("train", "val"):
                assert cached.get_reader(split).cache
                assert_same(batch := read_whole(cached, split), read_whole(plain, split))
                sides.append({v for name in data.schema.image_names for v in batch[name].ravel()})
            assert not sides[0] & sides[1]
        root.edit()
