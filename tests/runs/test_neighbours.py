"""Closest pairs and label conflicts among embeddings, and where `embed` finds labels."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from pipelines.config.composing import compose
from pipelines.inference import labelled_images, neighbours
from pipelines.runs.experiment import Experiment
from tests import making
from tests.driving import command, refusal, rows_of


def test_the_closest_pairs_are_those_of_all_pairs(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK_ROWS", 64)
    vectors = np.random.default_rng(0).normal(size=(300, 16)).astype(np.float32)
    vectors[[200, 299]] = vectors[7] * [[1], [3]]
    pairs = neighbours.list_closest_pairs(neighbours.find_neighbours(vectors, np.arange(300)))
    assert {pair[:2] for pair in pairs[:3]} == {(7, 200), (7, 299), (200, 299)}
    expected = 1 - np.sort(pdist(vectors, "cosine"))[:50]
    np.testing.assert_allclose([pair.similarity for pair in pairs[:50]], expected, atol=1e-5)


def test_conflicts_are_the_mislabelled_images_and_not_small_or_unlabelled_classes():
    clusters = np.repeat([0, 1, 2, 3], [40, 40, 3, 1])
    vectors = np.random.default_rng(0).normal(np.eye(4)[clusters], 0.05)
    labels = ["abcd"[cluster] for cluster in clusters]
    labels[3], labels[50] = "b", "a"
    labels[10:30] = [""] * 20
    nearest = neighbours.find_neighbours(vectors, np.arange(84))
    conflicts = neighbours.list_label_conflicts(vectors, nearest, labels)
    assert sorted(conflict[:4] for conflict in conflicts) == [(3, "a", 8, 8), (50, "b", 8, 8)]


@pytest.mark.parametrize(
    "labels",
    [
        {"cat/1.png": "cat", "train/x/2.png": "train", "dog/3.png": "dog", "4.png": ""},
        {"w/train/cat/1.png": "cat", "w/val/dog/2.png": "dog", "w/test/3.png": ""},
        {"train/1.png": "", "val/2.png": ""},
        {"photos/1.png": "", "photos/2.png": ""},
    ],
)
def test_labels_come_from_class_folders_and_not_from_splits(tmp_path, labels):
    for name in labels:
        making.save(tmp_path / name, making.noise(4, 4, 3))
    dataset = Experiment(compose(["dataset=image_folder"])).build_dataset()
    inputs, found = labelled_images.list_input(tmp_path, dataset, [])
    assert dict(zip(dict(inputs), found, strict=True)) == labels


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("a.png cat\nb.png dog\n", ["dataset=image_folder"], ["cat", "dog"]),
        ("path,age,label\na.png,3,cat\nb.png,4,\n", ["dataset=image_folder"], ["cat", ""]),
        ("path,width\na.png,3\nb.png,4\n", ["dataset=image_folder"], ["", ""]),
        (
            "label,site,file\ncat,x,a.png\ndog,y,b.png\n",
            ["dataset=image_table", "dataset.label_column=site"],
            ["x", "y"],
        ),
    ],
)
def test_labels_come_from_a_tables_column(tmp_path, text, overrides, expected):
    for name in ("a.png", "b.png"):
        making.save(tmp_path / name, making.noise(4, 4, 3))
    path = tmp_path / ("images.csv" if "," in text else "images.txt")
    path.write_text(text)
    dataset = Experiment(compose(overrides)).build_dataset()
    assert labelled_images.list_input(path, dataset, overrides).labels == expected


@pytest.mark.slow
def test_embed_takes_a_whole_dataset_with_its_labels(runs, tmp_path, capsys):
    making.cifar(tmp_path / "cifar")
    given = f"run={runs('classify')}", f"output={tmp_path}/out"
    assert "Name the images" in refusal(capsys, "embed", *given)
    command("embed", *given, "dataset=cifar", f"dataset.root={tmp_path}/cifar")
    rows = rows_of(tmp_path / "out/embeddings.csv")
    assert len(rows) == len(np.load(tmp_path / "out/embeddings.npy")) == 53
    assert len({row["label"] for row in rows}) == 4
    # Each class has its own brightness, so its images are one another's neighbours.
    closest = rows_of(tmp_path / "out/closest_pairs.csv")[:10]
    assert all(row["label_a"] == row["label_b"] for row in closest)
