"""Tests of dataset=image_boxes in every annotation format, and of polygons read as masks."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import pipelines
from tests import boxes
from tests.boxes import CLASSES, TRUTH, text
from tests.driving import assert_same, column, command, joined, load, refusal
from tests.making import noise, save, save_apart


def read(root, *overrides):
    """Load every example, and return the splits, sizes and boxes in the form of TRUTH."""
    pipe, found = load("image_boxes", root, "dataset.size=128", *overrides), {}
    for row, (path, split) in enumerate(
        zip(pipe.data.table.names, pipe.data.table.splits, strict=True)
    ):
        example, size = pipe.data.load(row), Image.open(root / path).size
        own = [
            (pipe.schema.output_names[label], *np.round(box * (size * 2), 2).tolist())
            for box, label in zip(example["boxes"], example["box_labels"], strict=True)
            if label >= 0
        ]
        found[path.rpartition("/")[2][:-4]] = (split, *size, own)
    return found


def changed(path, change):
    content = json.loads(path.read_text())
    change(content)
    text(path, content)


@pytest.mark.parametrize("write", boxes.FORMATS)
def test_every_format_gives_the_same_boxes_and_splits(tmp_path, write):
    assert read(write(tmp_path)) == TRUTH
    assert load("image_boxes", tmp_path).schema.output_names == tuple(CLASSES)


@pytest.mark.parametrize(
    ("columns", "cells", "setting"),
    [
        ("x1,y1,x2,y2", lambda *box: ",".join(map(str, box)), "null"),
        ("x,y,w,h", lambda a, b, c, d: f"{a},{b},{c - a},{d - b}", "null"),
        ("bbox", lambda a, b, c, d: f'"[{a}, {b}, {c - a}, {d - b}]"', "null"),
        ("bbox", lambda a, b, c, d: f"{a} {b} {c} {d}", "xyxy"),
        (
            "bbox_x,bbox_y,bbox_width,bbox_height",
            lambda a, b, c, d: f"{a},{b},{c - a},{d - b}",
            "null",
        ),
        ("cx,cy,w,h", lambda a, b, c, d: f"{(a + c) / 2},{(b + d) / 2},{c - a},{d - b}", "null"),
    ],
)
def test_box_format_is_inferred_from_columns_or_must_be_set(tmp_path, columns, cells, setting):
    root = boxes.table(tmp_path, columns, cells)
    assert read(root, f"dataset.box_format={setting}") == TRUTH
    if setting != "null":
        with pytest.raises(pipelines.UserError, match=r"dataset\.box_format=xyxy"):
            read(root)


def test_batches_keep_the_aspect_ratio_and_every_box(tmp_path):
    root = boxes.voc(tmp_path)
    text(root / "Annotations/a.xml", boxes.xml([("cat", x / 8, 0, 63, 9) for x in range(400)]))
    pipe = load("image_boxes", root, "aug=none", "batch_size=3", "dataset.size=64")
    counts = (joined(pipe.batches("train").take(1))["box_labels"] >= 0).sum(axis=1)
    assert sorted(counts) == [0, 1, 400]
    val = joined(pipe.batches("val"))
    assert val["image"].shape == (1, 64, 64, 3)
    assert np.ptp(val["image"][0, 32:]) == 0 < np.ptp(val["image"][0, 31])
    np.testing.assert_allclose(val["boxes"][0, :3] * 128, [box[1:] for box in TRUTH["é"][3]])
    assert val["box_labels"][0].tolist() == [0, 0, 1] + [-1] * 397
    assert load("image_boxes", root).schema.size == (32, 64)


@pytest.mark.parametrize(("side", "size"), [(200, (256, 320)), (41, (320, 416)), (9, (384, 512))])
def test_the_frame_is_as_large_as_the_boxes_need(tmp_path, side, size):
    save(tmp_path / "a.png", np.zeros((600, 800), np.uint8))
    text(tmp_path / "a.xml", boxes.xml([("cat", 0, 0, side, side)]))
    assert load("image_boxes", tmp_path, "dataset.val_fraction=0").schema.size == size


def test_crowds_and_difficult_boxes_go_to_crowd_labels(tmp_path):
    text(boxes.voc(tmp_path / "voc") / "Annotations/é.xml", boxes.xml(TRUTH["é"][3], [2]))
    path = boxes.coco(tmp_path / "coco") / "val/_annotations.coco.json"
    changed(path, lambda content: content["annotations"][2].update(iscrowd=1))
    for name in ("voc", "coco"):
        val = joined(load("image_boxes", tmp_path / name).batches("val"))
        assert val["box_labels"].tolist() == [[0, 0, -1]]
        assert val["crowd_labels"].tolist() == [[-1, -1, 1]]


def test_boxes_refer_to_the_image_after_exif_orientation(tmp_path):
    upright, exif = np.zeros((32, 64, 3), np.uint8), Image.Exif()
    upright[4:12, 40:60], exif[274] = 255, 6
    for split in ("train", "val"):
        save_apart(tmp_path / f"{split}/{split}.png", np.rot90(upright), exif=exif)
        text(tmp_path / f"{split}/{split}.xml", boxes.xml([("cat", 40, 4, 60, 12)]))
    val = joined(load("image_boxes", tmp_path, "dataset.normalization=raw").batches("val"))
    np.testing.assert_array_equal(val["image"][0], upright)
    np.testing.assert_allclose(val["boxes"][0, 0] * [64, 32, 64, 32], [40, 4, 60, 12])


def test_polygons_rotated_boxes_and_rounding_errors_give_upright_boxes(tmp_path):
    lines = "0 0.25 0.25 0.5 0.25 0.375 0.75\n1 0.7502 0.5 0.5004 0.5"
    text(boxes.yolo(tmp_path / "yolo") / "labels/val/é.txt", lines)
    val = joined(load("image_boxes", tmp_path / "yolo").batches("val"))
    np.testing.assert_allclose(val["boxes"][0], [[0.25, 0.25, 0.5, 0.75], [0.5, 0.25, 1, 0.75]])
    path = boxes.coco(tmp_path / "coco") / "val/_annotations.coco.json"
    changed(path, lambda content: content["annotations"][0].update(attributes={"rotation": 90}))
    assert read(tmp_path / "coco")["é"][3][0] == ("cat", 50, 0, 90, 60)


def first_annotation(**values):
    return lambda content: content["annotations"][0].update(values)


@pytest.mark.parametrize(
    ("write", "file", "damage", "cause"),
    [
        (boxes.yolo, "labels/val/é.txt", "0 40 20 10 10", "line 1: its numbers are pixels"),
        (boxes.yolo, "labels/val/é.txt", "0 .5 .5 .1 .1\n2 .5 .5 .1 .1", "line 2: 2 is not"),
        (boxes.yolo, "labels/val/é.txt", "0 0.5 0.5 nan 0.1", "line 1: .* is not a list of"),
        (boxes.yolo, "labels/val/z.txt", "0 0.5 0.5 0.1 0.1", "has no image"),
        (boxes.voc, "Annotations/é.xml", "", "it is not XML"),
        (boxes.voc, "Annotations/é.xml", boxes.xml([("", 1, 1, 2, 2)]), "has no name"),
        (boxes.voc, "Annotations/é.xml", boxes.xml([("cat", 200, 1, 300, 9)]), "lies outside"),
        (
            boxes.table,
            "boxes.csv",
            "file,a,b,c,d\na.png,1,1,2,2",
            "has the columns .* Name the box",
        ),
        (boxes.table, "boxes.csv", "im,x,y,w,h,set\na,1,1,2,2,val\nb,1,1,2,2,x", "set must be"),
        (boxes.labelme, "val/é.json", '{"shapes": [{"lab', "it is not JSON"),
        (boxes.labelme, "val/é.json", lambda k: k.update(imageWidth=9), "annotated at 9x64"),
        (boxes.coco, "train/_annotations.coco.json", "", "it is not JSON"),
        (boxes.coco, "val/_annotations.coco.json", first_annotation(image_id=7), "image_id is 7"),
        (boxes.coco, "val/_annotations.coco.json", first_annotation(bbox=[1]), "not 4 numbers"),
    ],
)
def test_a_bad_annotation_raises_an_error_that_names_its_file(tmp_path, write, file, damage, cause):
    (changed if callable(damage) else text)(write(tmp_path) / file, damage)
    with pytest.raises(pipelines.UserError, match=f"{file}.*{cause}"):
        load("image_boxes", tmp_path).data.load(3)


def test_errors_about_ambiguous_data_suggest_settings_that_work(tmp_path):
    root = boxes.voc_beside(boxes.labelme(tmp_path))
    with pytest.raises(pipelines.UserError, match=r"dataset\.format=voc or labelme"):
        read(root)
    assert read(root, "dataset.format=voc") == TRUTH
    (root / "train/b.xml").unlink()
    with pytest.raises(pipelines.UserError, match=r"dataset\.unannotated=empty"):
        read(root, "dataset.format=voc")
    assert read(root, "dataset.format=voc", "dataset.unannotated=empty") == TRUTH
    assert "b" not in read(root, "dataset.format=voc", "dataset.unannotated=skip")
    text(root / "train/b.xml", boxes.xml([("Cat", 1, 1, 9, 9)]))
    with pytest.raises(pipelines.UserError, match=r"dataset\.similar_classes=merge"):
        read(root, "dataset.format=voc")
    assert read(root, "dataset.format=voc", "dataset.similar_classes=merge")["b"][3][0][0] == "cat"


def test_predictions_and_same_named_images_in_other_splits_are_not_used(tmp_path):
    root = boxes.yolo(tmp_path / "yolo")
    for name in ("é", "b"):
        text(root / f"runs/detect/labels/{name}.txt", "1 0.5 0.5 0.1 0.1")
    assert read(root) == TRUTH
    root = boxes.coco(tmp_path / "coco")
    (root / "test").mkdir()
    (root / "train/a.png").rename(root / "test/a.png")
    with pytest.raises(pipelines.UserError, match=r"train has no image a\.png, though test has"):
        read(root)


@pytest.mark.parametrize("file", ["data.yaml", "labels/classes.txt"])
def test_each_yolo_export_has_its_own_class_indices(tmp_path, file):
    for day, names in (("one", CLASSES), ("two", CLASSES[::-1])):
        save(tmp_path / f"{day}/images/{day}.png", noise(32, 32, 3))
        text(tmp_path / f"{day}/labels/{day}.txt", "0 0.5 0.5 0.5 0.5")
        text(tmp_path / day / file, f"names: {names}" if "yaml" in file else "\n".join(names))
    found = read(tmp_path, "dataset.val_fraction=0")
    assert [found[day][3][0][0] for day in ("one", "two")] == CLASSES


def test_classes_of_coco_files_are_joined_by_name_not_id(tmp_path):
    def swap(content):
        content["categories"] = [{"id": 3, "name": "dog"}, {"id": 6, "name": "cat"}]
        for each in content["annotations"]:
            each["category_id"] = 9 - each["category_id"]

    changed(boxes.coco(tmp_path) / "val/_annotations.coco.json", swap)
    assert read(tmp_path) == TRUTH
    assert load("image_boxes", tmp_path).schema.output_names == tuple(CLASSES)


def test_darknet_lists_and_a_single_split_of_an_export_are_read(tmp_path):
    for at, split in enumerate(["train", "val", "val"]):
        save(tmp_path / f"a/images/{at}.png", noise(32, 32, 3, seed=at))
        text(tmp_path / f"a/labels/{at}.txt", "1 0.5 0.5 0.5 0.5")
        with open(tmp_path / f"a/2007_{split}.txt", "a") as file:
            file.write(f"/home/a/images/{at}.png\n")
    text(tmp_path / "a/pets.names", "cat\ndog")
    found = [(each[0], each[3][0][0]) for each in read(tmp_path / "a").values()]
    assert found == [("train", "dog"), ("val", "dog"), ("val", "dog")]
    command("sample", "dataset=image_boxes", f"output={tmp_path}/b")
    assert load("image_boxes", tmp_path / "b/val").schema.output_names[0] == "ring"


@pytest.mark.parametrize("write", [boxes.coco, boxes.labelme, boxes.table])
def test_an_image_resized_after_annotation_needs_stated_size(tmp_path, write):
    [path] = write(tmp_path).rglob("é.png")
    save(path, noise(128, 256, 3))
    with pytest.raises(pipelines.UserError, match=r"dataset\.stated_size=scale"):
        read(tmp_path)
    assert read(tmp_path, "dataset.stated_size=scale")["é"][3][0] == ("cat", 80, 20, 200, 100)
    assert read(tmp_path, "dataset.stated_size=ignore")["é"][3] == TRUTH["é"][3]


def test_an_unrecognized_class_column_needs_label_column(tmp_path):
    path = boxes.table(tmp_path) / "boxes.csv"
    text(path, path.read_text().replace("class", "animal"))
    with pytest.raises(pipelines.UserError, match=r"dataset\.label_column=animal, or none"):
        read(tmp_path)
    assert read(tmp_path, "dataset.label_column=animal") == TRUTH
    assert read(tmp_path, "dataset.label_column=none")["é"][3][0][0] == "object"


def test_roboflow_duplicates_of_a_photograph_stay_in_one_split(tmp_path):
    for at in range(30):
        save(tmp_path / f"train/p{at // 3}_jpg.rf.{at}.png", noise(8, 8, 3, seed=at))
        text(tmp_path / f"train/p{at // 3}_jpg.rf.{at}.xml", boxes.xml([("cat", 1, 1, 5, 5)]))
    val = column(load("image_boxes", tmp_path), "val", "path")
    assert (len(val), len({path.partition("_")[0] for path in val})) == (3, 1)


@pytest.mark.parametrize("write", boxes.FORMATS)
def test_other_datasets_suggest_image_boxes_for_a_root_of_boxes(tmp_path, write):
    for dataset in ("image_folder", "image_masks"):
        with pytest.raises(pipelines.UserError, match="dataset=image_boxes"):
            load(dataset, write(tmp_path))


@pytest.mark.parametrize("write", [boxes.coco, boxes.yolo, boxes.labelme])
def test_polygons_are_read_as_masks(tmp_path, write):
    corners = [(16, 8), (64, 8), (64, 24), (32, 24), (32, 48), (16, 48)]
    write(tmp_path)
    # Train needs a polygon too: with only bare boxes, it has nothing to learn and is rejected.
    if write is boxes.coco:
        triangle = first_annotation(segmentation=[[0, 4, 20, 4, 20, 30]])
        changed(tmp_path / "train/_annotations.coco.json", triangle)
        outline = first_annotation(segmentation=[np.ravel(corners).tolist()])
        changed(tmp_path / "val/_annotations.coco.json", outline)
        changed(
            tmp_path / "val/_annotations.coco.json",
            lambda content: content.update(annotations=content["annotations"][:1]),
        )
    elif write is boxes.yolo:
        text(tmp_path / "labels/train/b.txt", "0 0.1 0.1 0.9 0.1 0.9 0.9")
        shares = (np.array(corners) / (128, 64)).ravel()
        text(tmp_path / "labels/val/é.txt", " ".join(map(str, [0, *shares])))
    else:
        shapes = [{"label": "cat", "points": corners, "shape_type": "polygon"}]
        changed(tmp_path / "val/é.json", lambda content: content.update(shapes=shapes))
    expected = np.zeros((64, 128, 1))
    expected[8:24, 16:64] = expected[8:48, 16:32] = 1
    pipe = load("image_masks", tmp_path, "dataset.size=16")
    assert pipe.schema.output_names == ("background", *CLASSES)
    np.testing.assert_array_equal(joined(pipe.batches("val"))["mask"][0], expected)


def test_check_counts_boxes_and_warns_of_suspicious_ones(tmp_path):
    doubtful = [(5, 5, 5, 20), (50, 5, 80, 20), (9, 9, 29, 29), (9, 9, 29, 29), (1, 1, 3, 9)]
    root = boxes.voc(tmp_path / "data")
    text(root / "Annotations/a.xml", boxes.xml([("cat", *box) for box in doubtful]))
    command("check", "dataset=image_boxes", f"dataset.root={root}", f"output={tmp_path}/a.json")
    report = json.loads((tmp_path / "a.json").read_text())
    kinds = {each["kind"] for each in report["problems"]}
    assert kinds == {"empty box", "box outside", "doubled box", "box too small"}
    assert report["splits"]["train"]["boxes"] == {"cat": 4, "dog": 1}
    assert [*report["splits"]["train"]["box_sizes"].values()] == [1, 4, 0, 0]
    assert report["splits"]["train"]["without_boxes"] == 1


@pytest.mark.slow
def test_a_zip_with_grouped_folds_gives_the_same_batches_in_workers(tmp_path, capsys):
    for at in range(12):
        save(tmp_path / f"data/p{at // 3}_{at}.png", noise(32, 48, 3, seed=at))
        text(tmp_path / f"data/p{at // 3}_{at}.xml", boxes.xml([("cat", at, 3, 30, 20)]))
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    settings = "dataset.folds=2", "dataset.group_column='(p.)_'", "aug=mosaic", "batch_size=4"
    plain = load("image_boxes", tmp_path / "data", *settings)
    other = load("image_boxes", archive, *settings, "loader.cache=false", "loader.workers=2")
    train, val = ({path[:2] for path in column(other, k, "path")} for k in ("train", "val"))
    assert len(train - val) == len(val - train) == 2
    assert_same(*(joined(each.batches("train").take(3)) for each in (plain, other)))
    assert "task=" in refusal(
        capsys, "train", "dataset=image_boxes", "task=classify", f"hydra.run.dir={tmp_path}/run"
    )
