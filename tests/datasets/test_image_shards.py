"""The image_shards dataset, checked against TensorFlow's and WebDataset's writers and readers."""

import gzip

import numpy as np
import pytest
import tensorflow as tf
import webdataset

from pipelines import UserError
from tests import making
from tests.driving import assert_same, command, joined, load

IMAGES = [making.noise(8, 8, 3, seed=seed) for seed in range(6)]
PLAIN = (
    "aug=none",
    "dataset.size=8",
    "dataset.val_fraction=0",
    "loader.shuffle=false",
    "dataset.normalization=raw",
)


def whole(root, *overrides, dataset="image_shards"):
    return joined(load(dataset, root, *PLAIN, *overrides).batches("train", epochs=1))


def write_tar(path, label=lambda number: {"cls": number % 3}):
    with webdataset.TarWriter(str(path)) as writer:
        for number, image in enumerate(IMAGES):
            writer.write({"__key__": f"in/{number}", "png": making.encoded(image), **label(number)})
    return path


@pytest.mark.parametrize(("compression", "first"), [("", 0), ("GZIP", 1), ("ZLIB", 1)])
def test_tfrecords_give_the_written_images_labels_and_class_names(tmp_path, compression, first):
    records = [
        making.example(image__encoded=making.encoded(image), image__class__label=number % 3 + first)
        for number, image in enumerate(IMAGES)
    ]
    held_out = making.example(
        image__encoded=making.encoded(IMAGES[2] // 2), image__class__label=2 + first
    )
    for name, part in {
        "train-0-of-2": records[:4],
        "train-1-of-2": records[4:],
        "validation-0": [held_out],
    }.items():
        making.tfrecords(tmp_path / name, part, compression)
    (tmp_path / "classes.txt").write_text("c\nb\na\n")
    found = whole(tmp_path)
    np.testing.assert_array_equal(found["image"], IMAGES)
    assert found["label"].tolist() == [0, 1, 2] * 2
    pipe = load("image_shards", tmp_path, *PLAIN)
    assert (joined(pipe.batches("val"))["label"], pipe.schema.classes) == ([2], ("c", "b", "a"))


def test_feature_keys_can_be_set_and_a_wrong_key_lists_the_available_ones(tmp_path):
    records = [making.example(png=making.encoded(IMAGES[0]), kind=name) for name in (b"b", b"a")]
    making.tfrecords(tmp_path / "train.tfrecord", records)
    with pytest.raises(UserError, match=r"record 0: it has no image/encoded.*kind"):
        whole(tmp_path)
    assert whole(tmp_path, "dataset.image_key=png", "dataset.label_key=kind")["label"].tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("name", "label", "overrides"),
    [
        ("train-000.tar", lambda number: {"cls": number % 3}, []),
        ("shard-0.tar.gz", lambda number: {"json": {"label": "abc"[number % 3]}}, []),
        ("a.tar", lambda number: {"txt": str(number % 3), "cls": 0}, ["dataset.label_key=txt"]),
    ],
)
def test_webdataset_tars_give_the_written_images_and_labels(tmp_path, name, label, overrides):
    path = write_tar(tmp_path / name, label)
    assert name.endswith(".tar") or gzip.decompress(path.read_bytes())
    found = whole(tmp_path, *overrides)
    np.testing.assert_array_equal(found["image"], IMAGES)
    assert (found["label"].tolist(), found["path"][1]) == ([0, 1, 2] * 2, b"in/1.png")


def test_error_names_where_a_tar_is_truncated_or_damaged(tmp_path):
    path = write_tar(tmp_path / "train.tar")
    content = path.read_bytes()
    header = content.rindex(b"in/3.png")
    header -= header % 512
    for damaged in (
        content[:header],
        content[: header + 600],
        content[:header] + b"x" + content[header + 1 :],
    ):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match=r"train\.tar: cut short, damaged .* in/3\."):
            whole(tmp_path)


@pytest.mark.parametrize("kind", ["tfrecord", "tar"])
def test_prepared_shards_keep_the_file_bytes_and_match_the_source_batches(tmp_path, kind):
    for number, image in enumerate(IMAGES):
        making.save(tmp_path / f"in/{'ab'[number > 2]}/{number}.v1.jpg", image)
    command(
        "prepare",
        "dataset=image_shards",
        f"input={tmp_path}/in",
        f"output={tmp_path}/out",
        f"format={kind}",
    )
    [shard] = map(str, tmp_path.glob("out/train-*"))
    if kind == "tar":
        stored = [each["jpg"] for each in webdataset.WebDataset(shard, shardshuffle=False)]
    else:
        examples = map(
            tf.train.Example.FromString, tf.data.TFRecordDataset(shard).as_numpy_iterator()
        )
        stored = [each.features.feature["image/encoded"].bytes_list.value[0] for each in examples]
    assert stored == [path.read_bytes() for path in sorted(tmp_path.glob("in/*/*"))]
    found, expected = whole(tmp_path / "out"), whole(tmp_path / "in", dataset="image_folder")
    assert_same(found, expected | ({"path": found["path"]} if kind == "tar" else {}))


def test_prepare_converts_another_classification_dataset_to_shards(tmp_path):
    root = making.cifar(tmp_path / "in")
    command(
        "prepare", "dataset=image_shards", "source=cifar", f"input={root}", f"output={tmp_path}/out"
    )
    pipes = (
        load("image_shards", tmp_path / "out", *PLAIN, "dataset.size=32"),
        load("cifar", root, PLAIN[-1]),
    )
    ours, theirs = (joined(pipe.batches("val")) for pipe in pipes)
    assert_same({name: ours[name] for name in theirs}, theirs)
    assert pipes[0].schema.classes == pipes[1].schema.classes
