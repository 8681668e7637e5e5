"""The `prepare` command, checked by loading what it writes."""

import json

import numpy as np
import pytest
from PIL import Image

from pipelines.pictures.fonts import BUNDLED_FONTS_FOLDER
from tests import making
from tests.driving import assert_same, command, joined, load, refusal

AS_STORED = (
    "aug=none",
    "loader.shuffle=false",
    "dataset.val_fraction=0",
    "loader.normalization=raw",
)


def prepared(dataset, folder, *options, overrides=()):
    command("prepare", f"dataset={dataset}", f"output={folder / 'out'}", "overwrite=true", *options)
    pipe = load(dataset, folder / "out", *AS_STORED, *overrides)
    return pipe, joined(pipe.batches("train", epochs=1))


def skipped(folder):
    return json.loads((folder / "out/prepared.json").read_text())["skipped"]


@pytest.mark.parametrize("dataset", ["cifar", "image_list"])
def test_class_folders_keep_their_images_labels_and_splits(tmp_path, dataset):
    names = ["train/big dog/a, b.png", "train/cat/é.png", "train/cat/z.png", "test/cat/a.png"]
    names.sort(key=lambda name: (name.startswith("test"), name))
    images = [making.noise(32, 32, 3, seed=seed) for seed in range(4)]
    for name, image in zip(names, images, strict=True):
        making.save(tmp_path / "in [1]" / name, image)
    sizes = ("dataset.load_size=32", "dataset.crop_size=32") if dataset == "image_list" else ()
    pipe, batch = prepared(dataset, tmp_path, f"input={tmp_path / 'in [1]'}", overrides=sizes)
    np.testing.assert_array_equal(batch["image"], images[:3])
    assert (pipe.schema.classes, batch["label"].tolist(), pipe.count("test")) == (
        ("big dog", "cat"),
        [0, 1, 1],
        1,
    )


def test_faces_are_centre_cropped_and_a_failed_command_overwrites_nothing(tmp_path, capsys):
    image = making.noise(64, 80, 3)
    making.save(tmp_path / "in/a.png", image)
    arguments = ("prepare", "dataset=anime_faces", f"input={tmp_path / 'in'}")
    np.testing.assert_array_equal(
        prepared("anime_faces", tmp_path, arguments[2])[1]["image"][0], image[:, 8:72]
    )
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*")}
    (tmp_path / "in/b.jpg").write_text("broken")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.txt").touch()
    assert "overwrite=true" in refusal(capsys, *arguments, f"output={tmp_path / 'out'}")
    for output, cause in (("out", "b.jpg"), ("mine", "did not make it"), (".", "holds the input")):
        assert cause in refusal(capsys, *arguments, f"output={tmp_path / output}", "overwrite=true")
    assert {path: path.read_bytes() for path in tmp_path.glob("out/*")} == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "mine", "out"]
    prepared("anime_faces", tmp_path, arguments[2], "on_bad_file=skip")
    assert "b.jpg" in skipped(tmp_path)[0]


@pytest.mark.parametrize(
    "table",
    [
        "file,red hair,smile\na.png,1,1\nb.png,0,1\n",
        "\ufeffMy tags;;\r\nfile;red hair;smile\r\na.png;1,0;1\r\nb.png;0;1\r\n;;\r\n",
        'file,tags\na.png,"smile, red hair"\nb.png,smile\n',
    ],
)
def test_tags_are_read_as_numbers_or_as_names(tmp_path, table):
    for name in "abc":
        making.save(tmp_path / f"in/{name}.png", making.smooth(96, 96))
    (tmp_path / "tags.csv").write_bytes(table.encode())
    _, batch = prepared(
        "anime_tags", tmp_path, f"input={tmp_path / 'in'}", f"tags={tmp_path / 'tags.csv'}"
    )
    assert batch["tags"].tolist() == [[1, 1], [0, 1]]
    assert (tmp_path / "out/tags.txt").read_text() == "red hair\nsmile\n"
    assert "c.png" in skipped(tmp_path)[0]


def test_fonts_skip_and_report_the_glyphs_they_lack(tmp_path):
    (tmp_path / "characters.txt").write_text("A B\nЖ한A", encoding="utf-8-sig")
    fonts = (
        f"source={BUNDLED_FONTS_FOLDER / 'DejaVuSans.ttf'}",
        f"input=[{BUNDLED_FONTS_FOLDER}/DejaVuSans-Bold.ttf,{BUNDLED_FONTS_FOLDER}/cmr10.ttf]",
    )
    options = (*fonts, f"characters={tmp_path / 'characters.txt'}", "size=64", "val_fraction=0")
    pipe, batch = prepared(
        "fonts", tmp_path, *options, overrides=("dataset.scale_size=64", "dataset.crop_size=64")
    )
    assert pipe.schema.classes == ("DejaVu Sans Bold", "cmr10 Regular")
    assert ("".join(map(chr, batch["character"])), batch["style"].argmax(1).tolist()) == (
        "AABBЖ",
        [0, 1, 0, 1, 0],
    )
    assert [reason[-1] for reason in skipped(tmp_path)] == ["한", "Ж"]
    assert (batch["target"][batch["skeleton"] > 0] > 127).all()
    assert 0 < batch["skeleton"][0].sum() < batch["source"][0].sum() < batch["target"][0].sum()


def test_pairs_are_blurred_by_a_disc(tmp_path):
    dot = np.zeros((9, 9, 3), np.uint8)
    dot[4, 4] = 130
    making.save(tmp_path / "in/a b.png", dot)
    _, batch = prepared(
        "edof_pairs", tmp_path, f"input={tmp_path / 'in'}", "radius=2", overrides=["dataset.size=9"]
    )
    np.testing.assert_array_equal(batch["target"][0], dot)
    np.testing.assert_array_equal(
        batch["input"][0, ..., 0], 10 * (np.hypot(*np.mgrid[-4:5, -4:5]) <= 2)
    )


def test_pts_points_are_one_based_and_refer_to_the_upright_image(tmp_path):
    points = np.array([[11, 21], [31, 16], [20, 40]])
    image = np.zeros((50, 60), np.uint8)
    image[points[:, 1] - 1, points[:, 0] - 1] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    making.save(tmp_path / "in/face.png", np.rot90(image), exif=exif)
    text = "version: 1\nn_points:  3\n{\n" + "".join(f"{x} {y}\n" for x, y in points) + "}"
    (tmp_path / "in/face.pts").write_text(text)
    _, batch = prepared("landmarks", tmp_path, f"input={tmp_path / 'in'}")
    y, x = np.mgrid[:96, :96] + 0.5
    for px, py in batch["points"][0] * 96:
        weights = batch["image"][0, ..., 0] * (np.hypot(x - px, y - py) < 10)
        assert (np.average(x, weights=weights), np.average(y, weights=weights)) == pytest.approx(
            (px, py), abs=0.1
        )
    (tmp_path / "in/face.pts").write_bytes(text.replace("\n", " \r\n").encode("utf-8-sig"))
    assert_same(prepared("landmarks", tmp_path, f"input={tmp_path / 'in'}")[1], batch)
