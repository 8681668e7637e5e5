"""Tests that data which would train a wrong model is rejected, and similar valid data is not."""

import re
import sys

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image
from pycocotools import mask as coco

from pipelines.io.outlines import Outlines, compute_rle_box
from tests.boxes import text
from tests.datasets.test_leftovers import boxes_of, coco_of, mask_of, one_image, refused
from tests.driving import PROJECT, load, process
from tests.making import noise, save, tiff

WHOLE = "dataset.val_fraction=0"


def test_a_dataset_with_only_crowds_is_rejected(tmp_path):
    root = one_image(tmp_path, a_json=coco_of(iscrowd=1))
    assert re.search("crowd.*dataset.leave_out=iscrowd", refused(root))
    assert boxes_of(root, "dataset.leave_out=iscrowd") == [("car", 10, 10, 30, 30)]


def test_a_train_split_with_only_empty_masks_is_rejected(tmp_path):
    for level, split in enumerate(["train", "val"]):
        save(tmp_path / f"{split}/images/a.png", noise(8, 8, 3, seed=level))
        save(tmp_path / f"{split}/masks/a.png", level * np.eye(8, dtype=np.uint8))
    assert "every mask in train is empty" in refused(tmp_path, dataset="image_masks")


@pytest.mark.parametrize(
    "files", [{"a_json": coco_of(bbox=[0.25, 0.25, 0.5, 0.5])}, {"a_txt": "0 .005 .005 .002 .002"}]
)
def test_boxes_that_are_all_under_a_pixel_are_rejected(tmp_path, files):
    assert re.search(
        "no box in train is over a pixel.*normalized", refused(one_image(tmp_path, **files))
    )


def test_many_inverted_boxes_are_rejected_and_a_few_are_corrected(tmp_path):
    def table(inverted):
        rows = ["a.png,car,60,40,30,10"] * inverted + ["a.png,car,30,10,60,40"] * (10 - inverted)
        return one_image(tmp_path, t_csv="\n".join(["file,label,xmin,ymin,xmax,ymax", *rows]))

    expected = [("car", 30, 10, 60, 40)] * 10
    assert boxes_of(table(2)) == expected
    assert re.search(r"t\.csv.*xmax is below xmin.* 6 of 10", refused(table(6)))
    assert boxes_of(tmp_path, "dataset.box_format=polygon") == expected


def test_a_stated_size_with_height_and_width_swapped_is_rejected(tmp_path):
    exif, document = Image.Exif(), coco_of()
    exif[274], document["images"][0]["height"] = 6, 50
    save(tmp_path / "a.png", noise(50, 100, 3), exif=exif)
    text(tmp_path / "a.json", document)
    assert "EXIF orientation" in refused(tmp_path)
    for remedy, extent in (("stated_size=ignore", [50, 100]), ("exif=false", [100, 50])):
        loaded = load("image_boxes", tmp_path, WHOLE, f"dataset.{remedy}").data.load(0)
        np.testing.assert_allclose(loaded["boxes"][0] * (extent * 2), [10, 10, 30, 30], atol=1e-4)


@pytest.mark.parametrize("counts", [[10, 20], [10, 20, 10_000], [10_010, -10], ":d0", "", "é"])
def test_run_lengths_that_do_not_fill_their_image_are_rejected(tmp_path, counts):
    document = coco_of(segmentation={"size": [100, 100], "counts": counts})
    assert "run lengths" in refused(one_image(tmp_path, a_json=document), dataset="image_masks")


@pytest.mark.parametrize("seed", range(12))
def test_any_window_is_painted_as_pycocotools_paints_the_whole(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(8, 200, 2).tolist()
    polygons = random.uniform(-0.2, 1.2, (4, 2, 5, 2)) * (width, height)
    encoded = [
        coco.merge(coco.frPyObjects(p.reshape(2, -1).tolist(), height, width)) for p in polygons
    ]
    speckles = coco.encode(np.asfortranarray(random.random((height, width)) < 0.1, np.uint8))
    runs = {"size": [height, width], "counts": speckles["counts"].decode()}
    expected = np.zeros((height, width), np.uint8)
    for level, region in sorted(
        enumerate([*encoded, speckles], 1), key=lambda k: -int(coco.area(k[1]))
    ):
        expected[coco.decode(region) > 0] = level
    outlines = Outlines(list(enumerate([*polygons.tolist(), runs], 1)), height, width)
    top, left = random.integers(0, 5, 2).tolist()
    for window in (np.s_[0:height, 0:width], np.s_[top : height - 2, left : width // 2 + 1]):
        np.testing.assert_array_equal(outlines.paint(window)[..., 0], expected[window])
    x, y, across, down = coco.toBbox(encoded[0])
    first = {"size": [height, width], "counts": encoded[0]["counts"].decode()}
    assert compute_rle_box(first) == (x, y, x + across, y + down)


def test_a_window_paints_only_the_polygons_that_touch_it(monkeypatch):
    regions = [(1, [[x, 0, x + 30, 0, x + 30, 30]]) for x in range(0, 20_000, 500)]
    encode, calls = coco.frPyObjects, []
    monkeypatch.setattr(coco, "frPyObjects", lambda *given: calls.append(1) or encode(*given))
    assert Outlines(regions, 20_000, 20_000).paint(np.s_[0:128, 480:608]).any()
    assert len(calls) == 1


def test_row_major_run_lengths_of_square_images_need_run_order(tmp_path):
    mask, lines = np.zeros((32, 32), np.uint8), ["id,rle"]
    mask[4:10, 16:28] = 1
    for number in range(4):
        save(tmp_path / f"{number}.png", noise(32, 32, seed=number) // 8 + 150 * mask)
        lines.append(f"{number}.png," + " ".join(f"{32 * y + 17} 12" for y in range(4, 10)))
    text(tmp_path / "t.csv", "\n".join(lines))
    assert "dataset.run_order=rows" in refused(tmp_path, dataset="image_masks")
    np.testing.assert_array_equal(mask_of(tmp_path, "dataset.run_order=rows"), mask)


def numbered(root, counts):
    """Write and return instance masks, whose objects are blocks numbered from 1 in each image."""
    masks = []
    for number, count in enumerate(counts):
        ids = np.where(np.arange(400) <= count, np.arange(400), 0).reshape(20, 20)
        masks.append(ids.repeat(2, 0).repeat(2, 1).astype(np.uint16))
        save(root / f"images/{number}.png", noise(40, 40, 3, seed=number))
        save(root / f"masks/{number}.png", masks[-1])
    return masks


@pytest.mark.parametrize("counts", [(300, 300), (120, 120), (3, 9, 5, 7), (30, 30)])
def test_instance_masks_are_rejected_and_a_threshold_keeps_every_object(tmp_path, counts):
    masks = numbered(tmp_path, counts)
    assert re.search("instance.*mask_threshold=1", refused(tmp_path, dataset="image_masks"))
    np.testing.assert_array_equal(mask_of(tmp_path, "dataset.mask_threshold=1"), masks[0] > 0)
    if max(counts) < 255:
        named = mask_of(tmp_path, f"dataset.num_classes={max(counts) + 1}")
        np.testing.assert_array_equal(named, masks[0])


def test_nested_classes_are_not_mistaken_for_instances(tmp_path):
    numbered(tmp_path, (1, 2, 3, 3))
    assert len(load("image_masks", tmp_path).schema.classes) == 4


def test_layers_are_not_mistaken_for_instances(tmp_path):
    for count in (3, 4, 5, 6):
        save(tmp_path / f"images/{count}.png", noise(8, 8, 3, seed=count))
        save(tmp_path / f"masks/{count}.png", np.indices((8, 8), np.uint8)[0].clip(0, count))
    assert len(load("image_masks", tmp_path).schema.classes) == 7


@pytest.mark.parametrize(("void", "dtype"), [(255, np.uint8), (65535, np.uint16)])
def test_ignore_index_applies_together_with_a_threshold(tmp_path, void, dtype):
    save(tmp_path / "images/a.png", noise(2, 2, 3))
    save(tmp_path / "masks/a.png", dtype([[0, 1], [void, 7]]))
    settings = "dataset.mask_threshold=1", f"dataset.ignore_index={void}"
    assert mask_of(tmp_path, *settings).tolist() == [[0, 1], [255, 1]]


def test_normalized_polygons_are_not_painted_as_pixels(tmp_path):
    document = coco_of(segmentation=[[0.25, 0.25, 0.75, 0.25, 0.75, 0.75]])
    assert "normalized" in refused(one_image(tmp_path, a_json=document), dataset="image_masks")


def test_a_nodata_level_in_a_mask_needs_ignore_index(tmp_path):
    save(tmp_path / "images/a.png", noise(2, 2, 3))
    tiff(tmp_path / "masks/a.tif", np.int16([[0, 1], [-9999, 1]]))
    assert "dataset.ignore_index=-9999" in refused(tmp_path, dataset="image_masks")
    assert mask_of(tmp_path, "dataset.ignore_index=-9999").tolist() == [[0, 1], [255, 1]]


def test_a_threshold_of_one_keeps_the_darkest_colours(tmp_path):
    save(tmp_path / "images/a.png", noise(8, 8, 3))
    save(tmp_path / "masks/a.png", np.eye(8, dtype=np.uint8)[..., None] * np.uint8([0, 0, 1]))
    np.testing.assert_array_equal(mask_of(tmp_path, "dataset.mask_threshold=1"), np.eye(8))


def test_an_unused_parquet_column_of_bytes_is_accepted(tmp_path):
    one_image(tmp_path)
    columns = {
        "image": ["a.png"],
        "label": ["x"],
        "uid": pyarrow.array([b"\xff"], pyarrow.binary(1)),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "train.parquet")
    assert load("image_table", tmp_path).schema.classes == ("x",)


def test_yaml_aliases_cannot_fill_the_memory(tmp_path):
    lines = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 18))]
    root = one_image(
        tmp_path, a_txt="0 .5 .5 .2 .2", data_yaml="\n".join([*lines, "names: [*a17]"])
    )
    assert "`names` must hold short texts" in refused(root)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory needs Linux.")
def test_every_damaged_text_file_loads_or_raises_a_user_error(tmp_path):
    done = process(sys.executable, "-m", "tests.fuzzing", tmp_path, 460, cwd=PROJECT)
    assert done.returncode == 0, done.stdout + done.stderr


def test_masks_in_which_every_pixel_is_ignored_are_rejected(tmp_path):
    save(tmp_path / "images/a.png", noise(8, 8, 3))
    save(tmp_path / "masks/a.png", np.full((8, 8), 255, np.uint8))
    text(tmp_path / "classes.txt", "road\ncar\nsky")
    message = refused(tmp_path, "dataset.val_fraction=0", dataset="image_masks")
    assert "every mask in train is empty" in message
