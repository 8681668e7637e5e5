"""Tests that mask files in common forms give the intended classes, or an error that names them."""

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
        making.save_apart(root / image.format(split), making.noise(12, 20, 3))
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
        (Image.fromarray(np.dstack([0 * IDS + 255] * 3 + [IDS % 2 * 255])), IDS % 2),
        (Image.fromarray(np.uint16(IDS % 2) * 65535), IDS % 2),
        (Image.fromarray(np.uint8([0, 1, 255])[IDS]), np.uint8([0, 1, 255])[IDS]),
    ],
)
def test_every_mask_encoding_gives_the_right_class_indices(tmp_path, mask, expected):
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
def test_colours_are_mapped_by_the_class_file(tmp_path, name, header, line):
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
        ("{}/a.png", "{}_masks/a_mask.png"),
        ("{}/images/a.png", "{}/annotations/trimaps/a.png"),
        ("data/{}/img/city/a_left.png", "data/{}/gt/city/a_ids.png"),
    ],
)
def test_masks_are_matched_to_images_in_every_layout(tmp_path, image, mask):
    batch, _ = validated(write(tmp_path, with_palette(IDS), image, mask))
    np.testing.assert_array_equal(batch["mask"][..., 0], [IDS])
    assert batch["path"][0].decode().endswith(image.format("val").removeprefix("data/"))


def test_pascal_voc_uses_its_class_masks_and_split_lists(tmp_path):
    write(tmp_path, with_palette(IDS), "JPEGImages/{}1.jpg", "SegmentationClass/{}1.png")
    write(tmp_path, with_palette(0 * IDS), "JPEGImages/other{}.jpg", "SegmentationObject/{}1.png")
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    for split in ("train", "val"):
        (tmp_path / f"ImageSets/Segmentation/{split}.txt").write_text(f"{split}1\n")
    batch, _ = validated(tmp_path)
    assert batch["path"].tolist() == [b"JPEGImages/val1.jpg"]
    np.testing.assert_array_equal(batch["mask"][..., 0], [IDS])


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_follows_the_exif_orientation_of_its_image(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    write(tmp_path, with_palette(IDS))
    making.save(tmp_path / "val/images/a.png", np.dstack([IDS] * 3), exif=exif)
    batch, _ = validated(tmp_path)
    np.testing.assert_array_equal(
        batch["mask"][0, ..., 0], np.rot90(IDS, {3: 2, 6: -1}[orientation])
    )
    np.testing.assert_array_equal(batch["mask"], batch["image"][..., :1])


def test_masks_are_resized_by_nearest_neighbour_and_padding_is_ignored(tmp_path):
    write(tmp_path, with_palette(IDS))
    batch, _ = validated(tmp_path, "dataset.shorter_side=24")
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], IDS.repeat(2, 0).repeat(2, 1))
    padded = ("dataset.size=32", "dataset.whole_images=false", "dataset.ignore_index=7")
    assert (validated(tmp_path, *padded)[0]["mask"] == 7).sum() == 32 * 32 - IDS.size


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("b.png", IDS, r"b\.png.*no matching file"),
        ("a.png", IDS[:10], r"it is 20x12 and .*a\.png is 20x10"),
        ("a.png", IDS + 5, r"a\.png.*has the id 5, 6, 7"),
        ("a.png", COLOURS[IDS], r"a\.png.*belong to no class"),
        ("a.jpg", IDS % 2 * 255, r"a\.jpg.*a JPEG blurs"),
    ],
)
def test_loading_and_check_both_name_a_bad_mask(tmp_path, capsys, name, pixels, cause):
    write(tmp_path, with_palette(IDS))
    (tmp_path / "classes.txt").write_text("a\nb\nc")
    if name == "a.jpg":
        shutil.rmtree(tmp_path / "val/masks")
    making.save(tmp_path / "val/masks" / name, pixels)
    with pytest.raises(UserError, match=cause):
        load("image_masks", tmp_path, *WHOLE).batches("val")
    with pytest.raises(SystemExit):
        command("check", "dataset=image_masks", f"dataset.root={tmp_path}", *WHOLE)
    assert f"val/masks/{name}" in capsys.readouterr().out


def test_a_threshold_reads_black_and_white_jpegs(tmp_path):
    half = np.repeat(np.uint8([[0] * 7 + [1] * 13]), 12, 0)
    write(tmp_path, Image.fromarray(half * 255), name="{}/masks/a.jpg")
    batch, classes = validated(tmp_path, "dataset.mask_threshold=128")
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], half)
    assert classes == ("background", "foreground")


def test_a_gif_is_read_by_grey_level_not_by_palette_index(tmp_path):
    write(tmp_path, Image.fromarray(IDS), name="{}/masks/a.gif")
    making.save(tmp_path / "val/masks/a.gif", IDS // 2 * 2)
    np.testing.assert_array_equal(validated(tmp_path)[0]["mask"][0, ..., 0], IDS // 2 * 2)


def test_a_threshold_applies_to_brightness_and_must_be_reached(tmp_path):
    write(tmp_path, with_palette(IDS))
    batch, _ = validated(tmp_path, "dataset.mask_threshold=60")
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], IDS == 2)
    with pytest.raises(UserError, match="No mask reaches"):
        validated(tmp_path, "dataset.mask_threshold=128")


def test_black_and_white_is_not_mistaken_for_ignored_pixels_or_many_classes(tmp_path):
    write(tmp_path, Image.fromarray(np.uint8(IDS > 0) * 255))
    making.save(tmp_path / "val/masks/a.png", IDS % 2)
    with pytest.raises(UserError, match="mask_threshold=1"):
        validated(tmp_path)
    batch, _ = validated(tmp_path, "dataset.mask_threshold=1")
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], IDS % 2)
    making.save(tmp_path / "val/masks/a.png", np.uint8([0, 254, 255])[IDS])
    with pytest.raises(UserError, match="levels 0, 254, 255"):
        validated(tmp_path)


def test_a_class_file_can_ignore_a_palette_entry_but_not_contradict_it(tmp_path):
    write(tmp_path, with_palette(IDS))
    (tmp_path / "classes.txt").write_text("void 9 9 9\na 128 0 0\nb 0 128 64")
    batch, _ = validated(tmp_path)
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], np.uint8([255, 1, 2])[IDS])
    (tmp_path / "classes.txt").write_text("a 128 0 0\nc 9 9 9\nb 0 128 64")
    with pytest.raises(UserError, match="the class file has that colour as 1"):
        validated(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "bg\ncat\nsea lion",
        "class\nbg\ncat\nsea lion",
        "__ignore__\nbg\ncat\nsea lion",
        "class_id,class_name\n0,bg\n1,cat\n2,sea lion",
        "Pixel Value, Class\n2, sea lion\n0, bg\n1, cat\n255, void",
        'cat,1\n"sea lion",2\nbg,0',
        "0 bg 0 0 0\n2 sea lion 0 255 0\n1 cat 255 0 0",
    ],
)
def test_every_class_file_syntax_names_the_classes(tmp_path, text):
    (write(tmp_path, Image.fromarray(IDS)) / "classes.txt").write_text(text)
    assert validated(tmp_path)[1] == ("bg", "cat", "sea lion")


@pytest.mark.parametrize(
    "folders",
    [
        ("Train_Images", "Train_Masks", "Val_Images", "Val_Masks"),
        ("images", "masks", "val/images", "val/masks"),
    ],
)
def test_a_predefined_validation_split_is_found(tmp_path, folders):
    for folder in folders:
        making.save_apart(tmp_path / folder / "a.png", IDS)
    assert validated(tmp_path)[0]["path"].tolist() == [f"{folders[2]}/a.png".encode()]
