"""Tests that compare each dataset's batches with a short reference in NumPy and Pillow."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import pipelines
from pipelines import UserError
from tests import making
from tests.driving import joined, load

VGG_MEAN = np.array([123.68, 116.779, 103.939])
PLAIN = ("aug=none", "loader.shuffle=false", "loader.cache=false", "batch_size=4")


def first(dataset, root, *overrides, split="val"):
    return next(load(dataset, root, *PLAIN, *overrides).batches(split).as_numpy_iterator())


def pixels(source, mode="RGB"):
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    return np.atleast_3d(Image.open(source).convert(mode)).astype(float)


def bilinear(image, height, width):
    picture = Image.fromarray(image.astype(np.uint8))
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), float)


def area(image, side):
    for _ in range(2):
        image = np.repeat(image, side, 0).reshape(side, -1, *image.shape[1:]).mean(1).swapaxes(0, 1)
    return image


def centre(image, side):
    top, left = ((length - side) // 2 for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def standardized(image):
    return (image - image.mean()) / image.std()


def records(path):
    found = tf.data.TFRecordDataset(str(path)).take(4).as_numpy_iterator()
    return [tf.train.Example.FromString(record).features.feature for record in found]


def test_cifar_matches_its_binary_file(real_data):
    raw = np.fromfile(real_data / "cifar/test_batch.bin", np.uint8).reshape(-1, 3073)
    pipe = load("cifar", real_data / "cifar")
    found = joined(pipe.batches("val"))
    expected = raw[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) / 127.5 - 1
    np.testing.assert_allclose(found["image"], expected, atol=1e-6)
    np.testing.assert_array_equal(found["label"], raw[:, 0])
    assert (pipe.count("train"), pipe.schema.classes[0]) == (10_000, "airplane")


def test_cifar_100_gives_fine_or_coarse_labels_from_its_own_folder(tmp_path):
    (tmp_path / "cifar-100-binary").mkdir()
    for name, level in (("train.bin", 254), ("test.bin", 255)):
        (tmp_path / "cifar-100-binary" / name).write_bytes(bytes([19, 99]) + bytes([level] * 3072))
    assert first("cifar", tmp_path, "dataset.label_bytes=2")["label"] == [99]
    coarse = first(
        "cifar",
        tmp_path,
        "dataset.label_bytes=2",
        "dataset.coarse_labels=true",
        "dataset.channels=1",
    )
    assert (coarse["label"], coarse["image"].shape, coarse["image"].min()) == (
        [19],
        (1, 32, 32, 1),
        1,
    )
    with pytest.raises(UserError, match="label_bytes=2"):
        first("cifar", tmp_path)


@pytest.mark.parametrize("channels", [1, 3])
def test_anime_faces_match_their_records(real_data, channels):
    root = real_data / "anime_faces"
    found = first(
        "anime_faces", root, f"dataset.channels={channels}", "dataset.val_fraction=0", split="train"
    )
    expected = np.array(
        [pixels(r["file_bytes"].bytes_list.value[0]) for r in records(root / "faces-0.tfrecords")]
    )
    expected = expected.mean(axis=-1, keepdims=True) if channels == 1 else expected
    np.testing.assert_allclose((found["image"] + 1) * 127.5, expected, atol=0.51)


def test_anime_tags_pads_crops_resizes_and_recovers(tmp_path):
    jpegs = [making.encoded(making.smooth(*size), "JPEG") for size in ((120, 101), (91, 130))]
    cut = making.encoded(making.noise(96, 96, 3), "JPEG")[:-1500]
    examples = [
        making.example(file_bytes=j, label=[i, 0.5, 1.0]) for i, j in enumerate([*jpegs, cut])
    ]
    making.tfrecords(tmp_path / "a.tfrecords", examples, "GZIP")
    pipe = load(
        "anime_tags",
        tmp_path,
        "aug=none",
        "loader.shuffle=false",
        "dataset.val_fraction=0",
        "dataset.num_tags=2",
    )
    found = joined(pipe.batches("train", epochs=1))
    padded = np.pad(pixels(jpegs[1]), [(3, 3), (0, 0), (0, 0)], constant_values=127.5)
    expected = [area(centre(image, 96), 64) for image in (pixels(jpegs[0]), padded)]
    np.testing.assert_allclose((found["image"][:2] + 1) * 127.5, expected, atol=1.01)
    assert found["tags"].tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert len(pipe.bad_examples.repaired) == 1


def test_fonts_match_their_records(real_data):
    found = first("fonts", real_data / "fonts", "dataset.fine_tune_styles=2")
    for number, record in enumerate(records(min(real_data.glob("fonts/test-*/test-*")))):
        strip = pixels(record["image/encoded"].bytes_list.value[0], "L")
        for name, panel in zip(
            ("source", "target", "skeleton"), np.split(strip, 3, 1), strict=True
        ):
            ours = (found[name][number] + 1) * 127.5
            np.testing.assert_allclose(ours, centre(area(panel, 286), 256), atol=0.51)
        style = record["image/style_label"].int64_list.value[0]
        np.testing.assert_array_equal(found["style"][number], np.eye(6)[style - 1])
        assert found["character"][number] == record["image/character_label"].int64_list.value[0]


def test_fonts_last_panel_takes_the_remainder_and_the_last_style_has_an_index(tmp_path):
    png = making.encoded(np.tile(np.array([0, 0, 90, 90, 30, 60, 90, 120], np.uint8), (2, 1)))
    examples = [
        making.example(image__encoded=png, image__style_label=s, image__character_label=0)
        for s in (10, 2)
    ]
    making.tfrecords(tmp_path / "train-tfrecords-output/train-0", examples)
    sizes = ("dataset.scale_size=2", "dataset.crop_size=2", "dataset.normalization=raw")
    found = first("fonts", tmp_path, *sizes, "dataset.val_fraction=0", split="train")
    assert found["skeleton"][0, 0, :, 0].tolist() == [45, 105]
    assert (found["style"][:2].tolist(), found["path"][0]) == ([[0, 1], [1, 0]], b"")
    with pytest.raises(UserError, match="scale_size"):
        load("fonts", tmp_path, "dataset.scale_size=100")


def test_edof_pairs_match_centre_crops_of_their_files(real_data):
    root = real_data / "edof_pairs"
    found = first("edof_pairs", root)
    for number, line in enumerate((root / "val_pair.lst").read_text().splitlines()[:4]):
        for name, path in zip(("input", "target"), line.split(), strict=True):
            expected = centre(pixels(root / path), 224) - VGG_MEAN
            np.testing.assert_allclose(found[name][number], expected, atol=1e-4)


def test_an_unequal_pair_is_rejected_or_centred_and_padded_with_black(tmp_path):
    making.save(tmp_path / "a.png", np.full((2, 2), 9, np.uint8))
    making.save(tmp_path / "b.png", making.noise(6, 8))
    (tmp_path / "train_pair_tf.lst").write_text(f"a.png {tmp_path / 'b.png'}")
    with pytest.raises(UserError, match=r"line 1: .*a\.png is 2x2 and .*b\.png is 8x6"):
        load("edof_pairs", tmp_path).batches("train")
    options = ("dataset.unequal_pairs=centre", "dataset.size=4", "dataset.normalization=raw")
    found = first("edof_pairs", tmp_path, *options, split="train")
    np.testing.assert_array_equal(found["input"][0, ..., 0], np.pad(np.full((2, 2), 9), 1))
    np.testing.assert_array_equal(found["target"][0, ..., 0], making.noise(6, 8)[1:5, 2:6])


def test_image_list_matches_a_reference_resize_and_crop(real_data):
    root = real_data / "image_list"
    with pytest.raises(
        UserError, match=r"all of train.*dataset\.val_list=\[\]"
    ):  # its lists are one
        first("image_list", root, "dataset.on_overlap=drop")
    found = first(
        "image_list", root, "dataset.val_list=[]", "dataset.val_fraction=0", split="train"
    )
    for number, line in enumerate((root / "train.txt").read_text().splitlines()[:4]):
        path, label = line.split()
        expected = centre(bilinear(pixels(root / path), 256, 256), 224)
        np.testing.assert_allclose(
            found["image"][number], standardized(expected), atol=1.1 / expected.std()
        )
        assert (found["path"][number].decode(), found["label"][number]) == (path, int(label))


def test_tf1_compatibility_is_within_one_grey_level_of_the_old_ops(tmp_path):
    path = making.save(tmp_path / "a.jpg", making.noise(300, 200, 3))
    making.save(tmp_path / "b.jpg", making.noise(300, 200, 3, seed=1))
    (tmp_path / "train.txt").write_text("b.jpg 0")
    (tmp_path / "val.txt").write_text("a.jpg 0")
    old = tf.compat.v1.image.resize_images(tf.io.decode_jpeg(path.read_bytes(), 3), (256, 256))
    old = tf.image.resize_with_crop_or_pad(old, 224, 224)
    raw = "dataset.normalization=raw"
    assert (
        np.abs(first("image_list", tmp_path, raw, "dataset.compat=tf1")["image"] - old).max() <= 1
    )
    assert np.abs(first("image_list", tmp_path, raw)["image"] - old).max() > 20


def test_landmarks_match_their_list_and_images(real_data):
    root = real_data / "landmarks"
    found = first("landmarks", root)
    for number, line in enumerate((root / "val.txt").read_text().splitlines()[:4]):
        path, *values = line.split()
        np.testing.assert_allclose(
            found["image"][number], standardized(pixels(root / path, "L")), atol=1e-4
        )
        np.testing.assert_allclose(
            found["points"][number].ravel(), np.array(values, float), atol=1e-6
        )


def test_landmarks_in_pixels_load_from_several_lists_and_can_be_flipped(tmp_path, caplog):
    making.save(tmp_path / "a.png", making.noise(20, 40))
    (tmp_path / "one.txt").write_text("a.png 10 5 30 10")
    (tmp_path / "two.txt").write_text("a.png 20 15 40 20")
    lists = ("dataset.train_list=[one.txt,two.txt]", "dataset.val_fraction=0")
    with pytest.raises(UserError, match=r"one\.txt: .*coordinates=pixels"):
        load("landmarks", tmp_path, *lists)
    lists += ("dataset.coordinates=pixels", "dataset.size=null")
    found = first(
        "landmarks", tmp_path, *lists, "aug=flip", "aug.flip.probability=1", split="train"
    )
    assert "no dataset.mirror_map" in caplog.text
    assert found["image"].shape == (4, 20, 40, 1)
    assert found["points"][:2].tolist() == [[[0.25, 0.25], [0.75, 0.5]], [[0.5, 0.75], [1, 1]]]
    flipping = ("aug=flip", "aug.flip.probability=1", "dataset.mirror_map=[1,0]")
    found = first("landmarks", tmp_path, *lists, *flipping, split="train")
    assert found["points"][0].tolist() == [[0.25, 0.5], [0.75, 0.25]]


@pytest.mark.parametrize(
    ("overrides", "reference"),
    [
        ([], lambda x: centre(bilinear(x, 16, 26), 16)),
        (["dataset.crop=top_left"], lambda x: bilinear(x, 16, 26)[:, :16]),
        (["dataset.resize=longer"], lambda x: np.pad(bilinear(x, 9, 16), [(3, 4), (0, 0), (0, 0)])),
        (["dataset.scale=0.75", "dataset.crop=none"], lambda x: bilinear(x, 22, 37)),
        (["dataset.resize=none"], lambda x: centre(x, 16)),
    ],
)
def test_image_folder_and_read_image_match_a_reference_resize(tmp_path, overrides, reference):
    path = making.save(tmp_path / "a.png", making.noise(30, 50, 3))
    overrides = ["dataset.size=16", *overrides]
    found = first("image_folder", tmp_path, *overrides, split="train")
    np.testing.assert_allclose(found["image"][0], reference(pixels(path)) - VGG_MEAN, atol=1.01)
    np.testing.assert_allclose(pipelines.read_image(path, *overrides), found["image"][0], atol=1.01)
    assert "label" not in found


@pytest.mark.parametrize("normalization", ["vgg", "standardize"])
def test_uncropped_batches_are_padded_after_normalization(tmp_path, normalization):
    images = [making.noise(4, 9, 3), making.noise(7, 5, 3)]
    for number, image in enumerate(images):
        making.save(tmp_path / f"{number}.png", image)
    whole = ("dataset.crop=none", "dataset.resize=none", "dataset.val_fraction=0")
    flipped = ("aug=flip", "aug.flip.probability=1", f"dataset.normalization={normalization}")
    found = first("image_folder", tmp_path, *whole, *flipped, split="train")
    assert found["size"][:2].tolist() == [[4, 9], [7, 5]]
    for image, ours in zip(images, found["image"], strict=False):
        image = image - VGG_MEAN if normalization == "vgg" else standardized(image)
        padding = [(0, 7 - image.shape[0]), (0, 9 - image.shape[1]), (0, 0)]
        np.testing.assert_allclose(ours, np.pad(image[:, ::-1], padding), atol=1e-4)
    with pytest.raises(UserError, match="aug=none or aug=flip"):
        load("image_folder", tmp_path, *whole)


def test_a_random_dataset_crop_is_not_applied_to_validation(tmp_path):
    for split in ("train", "val"):
        making.save_apart(tmp_path / split / "a.png", making.noise(8, 40, 3))
    options = ("dataset.crop=random", "dataset.size=8", "dataset.normalization=raw")
    assert (
        len(np.unique(first("image_folder", tmp_path, *options, split="train")["image"], axis=0))
        > 1
    )
    np.testing.assert_array_equal(
        first("image_folder", tmp_path, *options)["image"][0], making.noise(8, 40, 3)[:, 16:24]
    )
