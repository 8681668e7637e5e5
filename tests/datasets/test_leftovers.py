"""Tests that every possible annotation is read correctly, or rejected with a working remedy."""

import base64
import json
import logging
import re

import numpy as np
import pytest

from pipelines import UserError
from pipelines.config import saved
from pipelines.data.formats import coco, parsing
from tests import boxes
from tests.boxes import TRUTH, text
from tests.datasets.test_boxes import changed, first_annotation, read
from tests.driving import load
from tests.making import encoded, noise, save

SKIP = ("loader.on_bad_file=skip", "loader.max_bad_share=0.5")
VAL_JSON = "val/_annotations.coco.json"


def refused(root, *overrides, dataset="image_boxes"):
    def load_all():
        data = load(dataset, root, *overrides).data
        return [data.load(row) for row in range(len(data.table))]

    with pytest.raises(UserError) as caught:
        load_all()
    return str(caught.value)


def leave_out_in(message):
    return re.search(r"'(dataset\.leave_out=.*?)'", message)[1]


def one_image(root, **files):
    """Write a 100x100 a.png, and a file for each keyword, in whose name _ stands for a dot."""
    save(root / "a.png", noise(100, 100, 3))
    for name, content in files.items():
        text(root / name.replace("_", "."), content)
    return root


def boxes_of(root, *overrides):
    return read(root, "dataset.val_fraction=0", *overrides)["a"][3]


def mask_of(root, *overrides, row=0):
    data = load("image_masks", root, "dataset.val_fraction=0", *overrides).data
    return data.load(row)["mask"][..., 0]


@pytest.mark.parametrize(
    "rest",
    [
        "0.72 0.45 0.78 0.45 0.75 0.55",
        "0.72 0.45 -1 -1 0.75 0.55",
        "0.72 0.45 2 0 0 0 0.75 0.55 1",
        "0.72 0.45 1 0.78 0.55 1",
        "0.72 0.45 0.9 0.78 0.55 0.8",
        "37.5",
    ],
)
def test_numbers_after_a_yolo_box_are_not_mistaken_for_a_polygon(tmp_path, rest):
    root = one_image(tmp_path, a_txt=f"0 0.75 0.5 0.1 0.2 {rest}")
    assert re.search(r"a\.txt.*dataset\.box_format=cxcywh", refused(root))
    assert boxes_of(root, "dataset.box_format=cxcywh") == [("0", 70, 40, 80, 60)]
    text(root / "data.yaml", "names: [bird]\nkpt_shape: [3, 2]")
    assert boxes_of(root) == [("bird", 70, 40, 80, 60)]


@pytest.mark.parametrize("seed", range(4))
def test_small_rotated_boxes_are_not_mistaken_for_key_points(tmp_path, seed):
    random = np.random.default_rng(seed)
    angles = random.uniform(0, 7, (50, 1)) + np.arange(4) * np.pi / 2
    offsets = np.stack([np.cos(angles), np.sin(angles)], -1) * random.uniform(0.02, 0.1, (50, 1, 1))
    corners = random.uniform(0.3, 0.7, (50, 1, 2)) + offsets
    lines = (" ".join(map(str, [0, *polygon.ravel()])) for polygon in corners)
    loaded = [box[1:] for box in boxes_of(one_image(tmp_path, a_txt="\n".join(lines)))]
    expected = 100 * np.hstack([corners.min(axis=1), corners.max(axis=1)])
    np.testing.assert_allclose(loaded, expected, atol=0.011)


def test_a_yaml_file_outside_the_root_names_the_classes(tmp_path):
    root = one_image(tmp_path / "data", a_txt="0 0.5 0.5 0.2 0.2")
    names = text(tmp_path / "leaves.yaml", "names: [leaf]")
    assert boxes_of(root, f"dataset.annotations=[a.txt,{names}]") == [("leaf", 40, 40, 60, 60)]


def test_yolo_lines_may_end_in_carriage_returns(tmp_path):
    root = one_image(tmp_path, a_txt="0 0.5 0.5 0.2 0.2\r1 0.5 0.5 0.4 0.4\r")
    assert boxes_of(root) == [("0", 40, 40, 60, 60), ("1", 30, 30, 70, 70)]


def test_a_category_needs_a_name(tmp_path):
    document = coco_of() | {"categories": [{"id": 1, "name": None}]}
    assert "the category 1 has no name" in refused(one_image(tmp_path, a_json=document))


def test_a_url_encoded_name_finds_its_image(tmp_path):
    root = boxes.yolo(tmp_path)
    (root / "labels/val/é.txt").rename(root / "labels/val/%C3%A9.txt")
    (root / "labels/train/c 1.txt").rename(root / "labels/train/c%201.txt")
    assert read(root) == TRUTH


def test_a_label_file_beside_the_images_needs_its_image(tmp_path):
    root = one_image(tmp_path, a_txt="0 0.5 0.5 0.2 0.2", gone_txt="0 0.5 0.5 0.2 0.2")
    assert re.search(r"gone\.txt.*has no image", refused(root))


@pytest.mark.parametrize(
    ("header", "cells", "box"),
    [
        ("x1,y1,x2,y2,x3,y3,x4,y4", "20,20,80,10,85,45,25,55", (20, 10, 85, 55)),
        ("x0,y0,x1,y1,x2,y2,x3,y3", "20,20,80,10,85,45,25,55", (20, 10, 85, 55)),
        ("xmin,ymin,xmax,ymax,x1,y1,x2,y2,x3,y3", "5,6,70,80,9,9,8,8,7,7", (5, 6, 70, 80)),
        ("xmin,ymin,xmax,ymax,angle", "5,6,70,80,0.0", (5, 6, 70, 80)),
        ("xmin,ymin,xmax,ymax,sun_angle,rectangle_id", "5,6,70,80,30,1", (5, 6, 70, 80)),
    ],
)
def test_extra_table_columns_are_read_correctly(tmp_path, header, cells, box):
    root = one_image(tmp_path, t_csv=f"file,label,{header}\na.png,car,{cells}")
    assert boxes_of(root) == [("car", *box)]


def labelme_of(*shapes):
    square = {"label": "car", "shape_type": "rectangle", "points": [[10, 10], [30, 30]]}
    square["group_id"] = 1
    return {"shapes": [square, *shapes], "imageWidth": 100, "imageHeight": 100}


def coco_of(**annotation):
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 100}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20]} | annotation],
    }


SQUARE_XML = boxes.xml([("car", 10, 10, 30, 30)])


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"t_csv": "file,label,cx,cy,w,h,angle\na.png,car,20,20,20,20,30"}, "angle"),
        ({"t_csv": "file,label,xmin,ymin,xmax,ymax,xmin2\na.png,car,10,10,30,30,5"}, "xmin2"),
        ({"t_csv": "file,label,cx,cy,w,h,r\na.png,car,20,20,20,20,0.5"}, "r"),
        ({"t_csv": "file,label,x,y,w,h,head_xmin\na.png,car,10,10,20,20,5"}, "head_xmin"),
        ({"a_json": coco_of(rotation=30)}, "rotation"),
        ({"a_json": coco_of(attributes={"angle": 30})}, "angle"),
        ({"a_xml": SQUARE_XML.replace("<difficult>", "<angle>0.3</angle><difficult>")}, "angle"),
        *(
            ({"a_json": labelme_of({"label": "x", "shape_type": kind, "points": [[50, 50]]})}, kind)
            for kind in ("point", "linestrip", "cuboid")
        ),
    ],
)
def test_unsupported_geometry_is_rejected_until_it_is_left_out(tmp_path, files, named, caplog):
    message = refused(one_image(tmp_path, **files))
    assert next(iter(files)).replace("_", ".") in message
    assert leave_out_in(message) == f"dataset.leave_out=[{named}]"
    with caplog.at_level(logging.INFO, "pipelines"):
        assert boxes_of(tmp_path, leave_out_in(message)) == [("car", 10, 10, 30, 30)]
    assert "are left out by dataset.leave_out" in caplog.text


def test_a_run_from_before_leave_out_can_resume_with_it():
    trainer = {"max_steps": None, "epochs": 1}
    before = {"dataset": {}, "trainer": trainer}
    wanted = {"dataset": {"leave_out": "line"}, "trainer": trainer}
    assert saved.apply_resume_changes(before, wanted, []) == wanted


def test_labelme_key_points_and_ignored_regions_are_not_classes(tmp_path):
    nose = {"label": "nose", "shape_type": "point", "points": [[20, 20]], "group_id": 1}
    void = {"label": "__ignore__", "shape_type": "rectangle", "points": [[50, 50], [90, 90]]}
    root = one_image(tmp_path, a_json=labelme_of(nose, void))
    data = load("image_boxes", root, "dataset.val_fraction=0").data
    assert data.schema.output_names == ("car",)
    assert [data.load(0)[name].tolist() for name in ("box_labels", "crowd_labels")] == [
        [0, -1],
        [-1, 0],
    ]


def test_a_mask_embedded_in_a_labelme_shape_is_painted(tmp_path):
    patch, expected = np.tri(20, 12, dtype=np.uint8), np.zeros((100, 100))
    crack = {"label": "crack", "shape_type": "mask", "points": [[90, 40], [101, 59]]}
    crack["mask"] = base64.b64encode(encoded(patch)).decode()
    expected[10:30, 10:30], expected[40:60, 90:] = 1, 2 * patch[:, :10]
    np.testing.assert_array_equal(mask_of(one_image(tmp_path, a_json=labelme_of(crack))), expected)


def test_voc_rotated_boxes_polygons_and_nested_objects_are_read(tmp_path):
    rotated = (
        f"<robndbox><cx>50</cx><cy>50</cy><w>40</w><h>20</h><angle>{np.pi / 2}</angle></robndbox>"
    )
    polygon = "<polygon><x1>0</x1><y1>0</y1><x2>9</x2><y2>0</y2><x3>9</x3><y3>8</y3></polygon>"
    objects = "".join(f"<object><name>car</name>{shape}</object>" for shape in (rotated, polygon))
    root = one_image(tmp_path, a_xml=f"<annotation><objects>{objects}</objects></annotation>")
    assert boxes_of(root) == [("car", 40, 30, 60, 70), ("car", 0, 0, 9, 8)]
    assert mask_of(root)[20:].sum() == 20 * 40


def test_a_cvat_brush_mask_is_an_object_not_a_crowd(tmp_path):
    runs = {"size": [100, 100], "counts": [1010, 20, 8970]}
    painted = coco_of(iscrowd=1, segmentation=runs, attributes={"occluded": False})
    assert boxes_of(one_image(tmp_path, a_json=painted)) == [("car", 10, 10, 30, 30)]


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("DOTA", "labelTxt/b.txt", "gsd:0.3\n20 10 60 10 60 40 20 40 boat 0\n"),
        (
            "KITTI",
            "label_2/b.txt",
            "Car 0.00 0 -1.58 5.1 17.3 61.4 20.1 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5",
        ),
        ("VisDrone", "annotations/b.txt", "6,8,27,11,0,0,0,0\r\n"),
        # Label Studio's full export and CVAT's XML are read, so only this short form is left.
        ("JSON-MIN", "a.min.json", '[{"image": "/u/0a1b2c3d-b.png", "rectanglelabels": ["car"]}]'),
        ("VIA", "via.json", '{"k": {"filename": "b.png", "regions": [{"shape_attributes": {}}]}}'),
        ("a table of boxes", "more.csv", "b.png,1,1,9,9,cat"),
    ],
)
def test_an_unsupported_format_is_named_in_the_error(tmp_path, name, file, content):
    save(tmp_path / "b.png", noise(100, 100, 3, seed=1))
    text(tmp_path / file, content)
    for dataset in ("image_boxes", "image_masks"):
        assert re.search(f"{file}.* {name}", refused(tmp_path, dataset=dataset))
    message = refused(one_image(tmp_path, a_json=coco_of()))
    assert re.search(f"{file}.* {name}.*annotates b", message)
    assert boxes_of(tmp_path, leave_out_in(message)) == [("car", 10, 10, 30, 30)]


@pytest.mark.parametrize("write", boxes.FORMATS)
def test_common_extra_files_cause_no_error_or_warning(tmp_path, write, caplog):
    side_files = {
        "README.roboflow.txt": "The dataset includes 4 images.\n* Resize to 640x640 (Stretch)\n",
        "README.dataset.txt": "# Pets > 2024-01-01 1:00pm\nLicense: CC BY 4.0\n",
        "obj.data": "classes = 2\nnames = data/obj.names\n",
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:250,50,83::\n",
        "notes.json": {"categories": [{"id": 0, "name": "cat"}], "info": {"year": 2024}},
        "metadata.csv": "file,width,height,latitude,longitude\nb.png,64,32,1.5,2.5\n",
        "anchors.txt": "10,13, 16,30, 33,23, 30,61, 62,45\n",
        "image_info_test.json": {"images": [{"file_name": "b.png"}], "categories": []},
        "runs/val/predictions.json": [{"image_id": "b", "bbox": [1, 1, 5, 5], "score": 0.5}],
        "stats.csv": "file,megapixels,num_boxes\nb.png,0.1,0\n",
        "ImageSets/Action/default.txt": "a\nb\n",
    }
    for name, content in side_files.items():
        text(tmp_path / name, content)
    assert read(write(tmp_path)) == TRUTH
    assert "not used" not in caplog.text


def test_a_second_folder_of_yolo_labels_is_read_or_left_out_with_its_images(tmp_path):
    for seed, (name, folder) in enumerate([("a", "labels"), ("b", "labels_extra")]):
        save(tmp_path / f"images/{name}.png", noise(100, 100, 3, seed=seed))
        text(tmp_path / f"{folder}/{name}.txt", "0 0.5 0.5 0.2 0.2")
    whole, example = "dataset.val_fraction=0", ("train", 100, 100, [("0", 40, 40, 60, 60)])
    assert read(tmp_path, whole, leave_out_in(refused(tmp_path))) == {"a": example}
    both = "dataset.annotations=[labels,labels_extra]"
    assert read(tmp_path, whole, both) == {"a": example, "b": example}


def test_a_second_run_length_column_or_mask_folder_is_not_ignored(tmp_path):
    root = one_image(tmp_path / "runs", t_csv="id,rle_liver,rle_kidney\na,1 3,10 5")
    assert mask_of(root, leave_out_in(refused(root, dataset="image_masks"))).sum() == 3
    assert mask_of(root, "dataset.leave_out=rle_liver").sum() == 5
    for folder in ("images", "masks", "masks_vessel"):
        save(tmp_path / f"files/{folder}/a.png", np.eye(8, dtype=np.uint8))
    assert "dataset.mask_dir" in refused(tmp_path / "files", dataset="image_masks")
    assert mask_of(tmp_path / "files", "dataset.mask_dir=masks").sum() == 8


def test_a_box_with_one_key_point_is_not_mistaken_for_a_triangle(tmp_path):
    rows = np.random.default_rng(0).uniform(0.45, 0.55, (12, 6))
    lines = "\n".join(" ".join(map(str, [0, *row])) for row in rows)
    assert "key points" in refused(one_image(tmp_path, a_txt=lines))


def test_a_second_table_of_labels_is_not_ignored(tmp_path):
    for number in range(6):
        save(tmp_path / f"images/{number}.png", noise(8, 8, 3, seed=number))
    text(tmp_path / "train.csv", "id,label\n0,a\n1,b\n2,a\n3,b")
    text(tmp_path / "old.csv", "id,label\n0,a\n1,a")
    text(tmp_path / "sizes.csv", "id,bytes\n4,100")
    assert load("image_table", tmp_path, "dataset.val_fraction=0").count("train") == 4
    text(tmp_path / "extra.csv", "id,label\n4,a\n5,b")
    message = refused(tmp_path, dataset="image_table")
    both = re.search(r"'(dataset\.train_list=.*?)'", message)[1]
    for remedy, count in ((both, 6), (leave_out_in(message), 4)):
        assert (
            load("image_table", tmp_path, "dataset.val_fraction=0", remedy).count("train") == count
        )


@pytest.mark.parametrize("write", boxes.FORMATS)
def test_a_missing_image_can_be_skipped_in_every_format(tmp_path, write):
    [path] = write(tmp_path).rglob("a.png")
    path.unlink()
    assert "loader.on_bad_file=skip" in refused(tmp_path)
    assert read(tmp_path, *SKIP) == {name: TRUTH[name] for name in ("b", "c 1", "é")}
    assert len(load("image_boxes", tmp_path, *SKIP).bad_examples.skipped) == 1
    assert "max_bad_share=0." in refused(tmp_path, SKIP[0], "loader.max_bad_share=0")


@pytest.mark.parametrize(
    ("write", "file", "damage"),
    [
        (boxes.yolo, "labels/train/a.txt", "0 0.5 0.5 0.1 0.1\n0 0.5 x"),
        (boxes.voc, "Annotations/a.xml", "<annotation><obj"),
        (boxes.labelme, "train/a.json", '{"shapes": [{"lab'),
        (boxes.coco, "train/_annotations.coco.json", first_annotation(bbox=[1])),
    ],
)
def test_skipping_a_bad_annotation_drops_its_whole_image(tmp_path, write, file, damage):
    (changed if callable(damage) else text)(write(tmp_path) / file, damage)
    assert read(tmp_path, *SKIP).keys() == TRUTH.keys() - {"a"}


@pytest.mark.parametrize("write", [boxes.coco, boxes.voc_beside, boxes.labelme, boxes.table])
def test_an_unannotated_image_is_left_out_unless_declared_empty(tmp_path, write):
    [beside] = write(tmp_path).rglob("a.png")
    save(beside.with_name("new.png"), noise(32, 32, 3, seed=9))
    assert read(tmp_path) == TRUTH
    assert read(tmp_path, "dataset.unannotated=empty") == TRUTH | {"new": ("train", 32, 32, [])}


def test_unannotated_applies_to_mask_files_and_run_lengths(tmp_path):
    for layout in ("files", "runs"):
        for number in range(3):
            save(tmp_path / f"{layout}/images/{number}.png", noise(8, 8, 3, seed=number))
    for number in range(2):
        save(tmp_path / f"files/masks/{number}.png", np.eye(8, dtype=np.uint8))
    text(tmp_path / "runs/t.csv", "id,rle\n0,1 3\n1,")
    assert "dataset.unannotated=empty or skip" in refused(tmp_path / "files", dataset="image_masks")
    for root in (tmp_path / "files", tmp_path / "runs"):
        skipping = load("image_masks", root, "dataset.unannotated=skip", "dataset.val_fraction=0")
        assert skipping.count("train") == 2
        assert mask_of(root, "dataset.unannotated=empty", row=2).tolist() == [[0] * 8] * 8


@pytest.mark.parametrize(
    ("files", "box_format"),
    [
        ({"a_json": coco_of(bbox=[10, 10, 30, 30])}, "xyxy"),
        ({"a_json": coco_of(bbox=[20, 20, 20, 20])}, "cxcywh"),
        ({"a_txt": "0 0.1 0.1 0.3 0.3", "classes_txt": "car"}, "xyxy"),
        ({"a_xml": boxes.xml([("car", 10, 10, 20, 20)])}, "xywh"),
    ],
)
def test_box_format_applies_beyond_tables(tmp_path, files, box_format):
    root = one_image(tmp_path, **files)
    assert boxes_of(root, f"dataset.box_format={box_format}") == [("car", 10, 10, 30, 30)]


@pytest.mark.parametrize(
    ("write", "setting"),
    [
        (boxes.labelme, "box_format=xyxy"),
        (boxes.yolo, "stated_size=scale"),
        (boxes.coco, "label_column=name"),
        (boxes.coco, "leave_out=angle"),
        (boxes.coco, "nodata=0"),
        (boxes.voc, "annotations=[Annotations,JPEGImages]"),
    ],
)
def test_a_setting_that_cannot_apply_is_rejected(tmp_path, write, setting):
    assert f"dataset.{setting.partition('=')[0]}" in refused(write(tmp_path), f"dataset.{setting}")


def test_the_listing_is_cached_until_a_file_changes(tmp_path, monkeypatch, caplog):
    root, parse, calls = boxes.coco(tmp_path), parsing._parse_files, []
    changed(root / VAL_JSON, first_annotation(keypoints=[1, 2, 2]))
    monkeypatch.setattr(parsing, "_parse_files", lambda files: calls.append(1) or parse(files))
    with caplog.at_level(logging.INFO, "pipelines"):
        assert read(root, "loader.cache=false") == read(root, "loader.cache=false") == TRUTH
    assert (len(calls), caplog.text.count("1 set(s) of key points are left out")) == (1, 2)
    changed(root / VAL_JSON, first_annotation(bbox=[1, 2, 3, 4]))
    assert read(root)["é"][3][0] == ("cat", 1, 2, 4, 6)
    (root / "train/b.png").unlink()
    assert "has no image b.png" in refused(root)


def test_boxes_skip_polygon_parsing_and_accept_nan_and_a_byte_order_mark(tmp_path, monkeypatch):
    content = json.dumps(coco_of(segmentation=[[1, 1, 5, 1, 5, 5]], area=float("nan")))
    monkeypatch.setattr(coco, "_read_outline", None)
    assert boxes_of(one_image(tmp_path, a_json="\ufeff" + content)) == [("car", 10, 10, 30, 30)]


def test_an_image_with_many_boxes_does_not_pad_the_others_in_the_cache(tmp_path):
    for number in range(20):
        save(tmp_path / f"{number}.png", noise(32, 32, 3, seed=number))
        lines = [
            f"0 {(k + 100) / 1200} 0.5 0.1 0.1" for k in range(1000 if number == 0 else number % 3)
        ]
        text(tmp_path / f"{number}.txt", "\n".join(lines))
    pipe = load("image_boxes", tmp_path, "loader.cache=true", "dataset.val_fraction=0")
    cache = pipe.get_reader("train").cache
    assert cache.files["boxes"].size == (1000 + 19) * 4 * 4
    for slot, row in enumerate(cache.rows):
        for name in ("boxes", "box_labels", "crowd_labels"):
            np.testing.assert_array_equal(
                cache.stored.read_field(slot, name), pipe.data.load(row)[name]
            )


def test_an_unsupported_shape_among_polygons_does_not_suggest_image_boxes(tmp_path):
    line = {"label": "x", "shape_type": "line", "points": [[50, 50], [60, 60]]}
    polygon = {"label": "car", "points": [[70, 70], [90, 70], [90, 90]]}
    root = one_image(tmp_path, a_json=labelme_of(line, polygon))
    message = refused(root, dataset="image_masks")
    assert "image_boxes" not in message
    assert mask_of(root, leave_out_in(message))[20, 20] == 1
