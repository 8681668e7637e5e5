"""Masks as people save them give the ids that were meant, or are named."""

import shutil

import numpy as np
import pytest
from PIL import Image

from pipelines import UserError
from tests import making
from tests.driving import command, joined, load

IDS = making.noise(12, 20) % 3
COLOURS = np.uint8([[9, 9, 9], [128, 0, 0], [0, 128, 64]])
WHOLE = ("dataset.val_fraction=0", "dataset.normalization=raw", "dataset.size=8")


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(COLOURS.ravel().tolist())
    return image


def write(root, mask, image="{}/images/a.png", name="{}/masks/a.png"):
    for split in ("train", "val"):
        making.save(root / image.format(split), making.noise(12, 20, 3))
        (root / name.format(split)).parent.mkdir(parents=True, exist_ok=True)
        mask.save(root / name.format(split))
    return root


def validated(root, *overrides):
    pipe = load("image_masks", root, *WHOLE, *overrides)
    return joined(pipe.batches("val")), pipe.schema.fields["mask"].classes


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (with_palette(IDS), IDS),
        (Image.fromarray(IDS), IDS),
        (Image.fromarray(IDS.astype(np.uint16)), IDS),
        (Image.fromarray(IDS).convert("RGB"), IDS),
        (Image.fromarray(IDS % 2 * 255), IDS % 2),
        (Image.fromarray(IDS % 2 * 255).convert("RGBA"), IDS % 2),
        (Image.fromarray(IDS % 2 > 0), IDS % 2),
        (Image.fromarray(np.uint8([0, 1, 255])[IDS]), np.uint8([0, 1, 255])[IDS]),
    ],
)
def test_each_way_to_save_a_mask(tmp_path, mask, expected):
    batch, _ = validated(write(tmp_path, mask))
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], expected)
    np.testing.assert_array_equal(batch["image"][0], making.noise(12, 20, 3))


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("classes.txt", "", "{} {} {} {}"),
        ("class_dict.csv", "\ufeffname, r, g, b\r\n", "{}, {}, {}, {}"),
        ("label_colors.txt", "", "{1} {2} {3}\t{0}"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\n", "{}:{},{},{}::"),
    ],
)
def test_colours_go_through_their_table(tmp_path, name, header, line):
    write(tmp_path, Image.fromarray(COLOURS[IDS]))
    names = ("sky", "traffic light", "Void")
    lines = (line.format(each, *colour) for each, colour in zip(names, COLOURS, strict=True))
    (tmp_path / name).write_text(header + "\n".join(lines))
    batch, classes = validated(tmp_path)
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], np.uint8([0, 1, 255])[IDS])
    assert classes[:2] == names[:2]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}/a.png", "annotations/{}/a.png"),
        ("{}/images/a.png", "{}/labels/a_mask.png"),
        ("{}/a.png", "{}/a_mask.png"),
        ("{}/a.png", "{}_labels/a_L.png"),
        ("{}_images/a.png", "{}_masks/a.png"),
        ("data/{}/img/city/a_left.png", "data/{}/gt/city/a_ids.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    batch, _ = validated(write(tmp_path, with_palette(IDS), image, mask))
    np.testing.assert_array_equal(batch["mask"][..., 0], [IDS])
    assert batch["path"][0].decode().endswith(image.format("val").removeprefix("data/"))


def test_pascal_voc(tmp_path):
    write(tmp_path, with_palette(IDS), "JPEGImages/{}1.jpg", "SegmentationClass/{}1.png")
    write(tmp_path, with_palette(0 * IDS), "JPEGImages/other{}.jpg", "SegmentationObject/{}1.png")
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    for split in ("train", "val"):
        (tmp_path / f"ImageSets/Segmentation/{split}.txt").write_text(f"{split}1\n")
    batch, _ = validated(tmp_path)
    assert batch["path"].tolist() == [b"JPEGImages/val1.jpg"]
    np.testing.assert_array_equal(batch["mask"][..., 0], [IDS])


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_turns_with_its_image(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    write(tmp_path, with_palette(IDS))
    making.save(tmp_path / "val/images/a.png", np.dstack([IDS] * 3), exif=exif)
    batch, _ = validated(tmp_path)
    np.testing.assert_array_equal(
        batch["mask"][0, ..., 0], np.rot90(IDS, {3: 2, 6: -1}[orientation])
    )
    np.testing.assert_array_equal(batch["mask"], batch["image"][..., :1])


def test_resizing_takes_the_nearest_and_padding_is_ignored(tmp_path):
    write(tmp_path, with_palette(IDS))
    batch, _ = validated(tmp_path, "dataset.shorter_side=24")
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], IDS.repeat(2, 0).repeat(2, 1))
    padded = ("dataset.size=32", "dataset.whole_images=false", "dataset.ignore_index=7")
    assert (validated(tmp_path, *padded)[0]["mask"] == 7).sum() == 32 * 32 - IDS.size


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("b.png", IDS, r"b\.png.*no partner"),
        ("a.png", IDS[:10], r"it is 20x12 and .*a\.png is 20x10"),
        ("a.png", IDS + 5, r"a\.png.*has the id 5, 6, 7"),
        ("a.png", COLOURS[IDS], r"a\.png.*are no class's"),
        ("a.jpg", IDS % 2 * 255, r"a\.jpg.*a JPEG blurs"),
    ],
)
def test_faults_are_named_in_loading_and_by_check(tmp_path, capsys, name, pixels, cause):
    write(tmp_path, with_palette(IDS))
    (tmp_path / "classes.txt").write_text("a\nb\nc")
    if name == "a.jpg":
        shutil.rmtree(tmp_path / "val/masks")
    making.save(tmp_path / "val/masks" / name, pixels)
    with pytest.raises(UserError, match=cause):
        load("image_masks", tmp_path, *WHOLE).data.splits["val"].load(0)
    with pytest.raises(SystemExit):
        command("check", "dataset=image_masks", f"dataset.root={tmp_path}", *WHOLE)
    assert f"val/masks/{name}" in capsys.readouterr().out


def test_a_threshold_reads_black_and_white_jpegs(tmp_path):
    half = np.repeat(np.uint8([[0] * 7 + [1] * 13]), 12, 0)
    write(tmp_path, Image.fromarray(half * 255), name="{}/masks/a.jpg")
    batch, classes = validated(tmp_path, "dataset.mask_threshold=128")
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], half)
    assert classes == ("background", "foreground")
