"""Label Studio's JSON export loads as it comes. Its own SDK is the reference."""

import base64
import json

import numpy as np
import pytest
from label_studio_sdk.converter import brush
from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb

from pipelines import UserError
from pipelines.io import brushes
from tests.boxes import text
from tests.driving import load
from tests.labelling.tools import (
    HEIGHT,
    WHOLE,
    WIDTH,
    annotation,
    boxes_by_path,
    choices,
    label_studio,
    labels_by_path,
    masks_by_path,
    photos,
    rectangle,
    region,
    task,
)

CAT = ("cat", 20, 20, 60, 30)


def load_boxes(root, *overrides):
    return boxes_by_path(load("image_boxes", root, *WHOLE, *overrides))


@pytest.mark.parametrize(
    ("file", "address"),
    [
        ("a b+é.png", "/data/local-files/?d=my%20pool/a%20b%2B%C3%A9.png"),
        ("a b.png", "http://localhost:8080/data/local-files/?d=pool/a+b.png"),
        ("100%.png", "/data/local-files/?d=100%25.png"),
        ("a.png", "/data/upload/3/0f9c2b1e-a.png"),
        ("images/0f9c2b1e-a.png", "/data/upload/3/0f9c2b1e-a.png"),
        ("café (2).png", "/data/upload/3/0f9c2b1e-caf%C3%A9_2.png"),
        ("12345678-a.png", "/data/upload/3/0f9c2b1e-12345678-a.png"),
        ("a#1.png", "s3://bucket/photos/a#1.png"),
        ("a.png", "https://example.com/photos/a.png?Expires=1&Signature=b.jpg"),
        (
            "a.png",
            f"/tasks/1/resolve/?fileuri={base64.urlsafe_b64encode(b's3://b/a.png').decode()}",
        ),
    ],
)
def test_an_address_on_the_server_finds_its_file(tmp_path, file, address):
    label_studio(photos(tmp_path, file, "other.png"), task(address, annotation(rectangle("cat"))))
    assert load_boxes(tmp_path) == {file: [CAT]}


def test_an_upload_that_could_be_two_files_is_refused(tmp_path):
    entry = task("/data/upload/3/0f9c2b1e-a_b.png", annotation(rectangle("cat")))
    label_studio(photos(tmp_path, "a b.png", "a_b.png"), entry)
    with pytest.raises(UserError, match=r"could be a b\.png or a_b\.png"):
        load_boxes(tmp_path)


def test_only_submitted_annotations_are_labels(tmp_path, caplog):
    guess = [{"result": [rectangle("dog")]}]
    label_studio(
        photos(tmp_path, "a.png", "b.png", "c.png", "d.png", "empty.png"),
        task("a.png", annotation(rectangle("cat")), predictions=guess),
        task("b.png", predictions=guess, drafts=guess),
        task("c.png", annotation(rectangle("dog"), was_cancelled=True)),
        task("d.png", annotation(was_cancelled=True), annotation(rectangle("cat"), by=2)),
        task("empty.png", annotation()),
        task("not_even_there.png"),
    )
    assert load_boxes(tmp_path) == {"a.png": [CAT], "d.png": [CAT], "empty.png": []}
    assert "2 task(s) are left out because nobody annotated them" in caplog.text
    assert "1 task(s) are left out because they were cancelled" in caplog.text


@pytest.mark.parametrize("has_key", [True, False])
def test_a_file_of_only_predictions_is_refused(tmp_path, has_key):
    entry = task("a.png", predictions=[{"result": [rectangle("cat")]}])
    if not has_key:
        del entry["annotations"]
    with pytest.raises(UserError, match="Predictions are not labels"):
        load_boxes(label_studio(photos(tmp_path, "a.png"), entry))


def test_annotators_who_disagree_are_named_and_each_remedy_works(tmp_path):
    second = annotation(rectangle("dog"), by=2) | {"completed_by": {"id": 2, "email": "b@x.test"}}
    label_studio(
        photos(tmp_path, "a.png", "b.png", "c.png"),
        task("a.png", second, annotation(rectangle("cat"))),
        task("b.png", annotation(rectangle("cat", x=25.5)), annotation(rectangle("cat"), by=2)),
        task("c.png", annotation(rectangle("cat"), ground_truth=True), annotation(by=2)),
    )
    with pytest.raises(UserError, match=r"1 image\(s\) disagree: a.png.* are 1, 2/b@x.test"):
        load_boxes(tmp_path)

    agreed = {"b.png": [CAT], "c.png": [CAT]}
    assert load_boxes(tmp_path, "dataset.disagreements=skip") == agreed
    for setting, name in (("1", "cat"), ("b@x.test", "dog"), ("latest", "dog")):
        chosen = load_boxes(tmp_path, f"dataset.disagreements={setting}")
        assert chosen == agreed | {"a.png": [(name, *CAT[1:])]}


def test_an_older_export_beside_a_newer_one_is_a_disagreement(tmp_path):
    photos(tmp_path, "a.png", "b.png")
    same = task("b.png", annotation(choices("cat")))
    label_studio(tmp_path, task("a.png", annotation(choices("cat"))), same, name="1.json")
    label_studio(tmp_path, task("a.png", annotation(choices("dog"), by=2)), same, name="2.json")
    with pytest.raises(UserError, match="disagree"):
        load("image_folder", tmp_path)
    pipe = load("image_folder", tmp_path, *WHOLE, "dataset.disagreements=latest")
    assert labels_by_path(pipe) == {"a.png": "dog", "b.png": "cat"}


def test_a_rotated_rectangle_has_the_corners_that_the_sdk_computes(tmp_path):
    turned = rectangle("cat", x=40, y=10, width=30, height=30, rotation=30)
    label_studio(photos(tmp_path, "a.png"), task("a.png", annotation(turned)))
    corners = np.multiply(convert_annotation_to_yolo_obb(turned | turned["value"]), (WIDTH, HEIGHT))
    box = np.round([*corners.min(axis=0), *corners.max(axis=0)])
    assert load_boxes(tmp_path) == {"a.png": [("cat", *box)]}


def test_a_shape_and_its_label_may_be_two_results_and_its_choices_are_attributes(tmp_path):
    place = {"x": 25, "y": 50, "width": 50, "height": 25}
    shape = region("rectangle", "", **place) | {"value": place}
    results = shape, region("labels", "cat", **place), region("choices", "blurred", **place)
    note = {"type": "textarea", "id": "n", "value": {"text": ["hard"]}}
    label_studio(photos(tmp_path, "a.png"), task("a.png", annotation(*results, note, choices("x"))))
    assert load_boxes(tmp_path) == {"a.png": [CAT]}


def test_a_result_that_is_not_read_stops_the_load_until_it_is_left_out(tmp_path):
    results = rectangle("cat"), region("keypointlabels", "eye", x=30, y=60)
    label_studio(photos(tmp_path, "a.png"), task("a.png", annotation(*results)))
    with pytest.raises(UserError, match=r"dataset.leave_out=\[keypointlabels\]"):
        load_boxes(tmp_path)
    assert load_boxes(tmp_path, "dataset.leave_out=[keypointlabels]") == {"a.png": [CAT]}


@pytest.mark.parametrize("seed", range(4))
def test_brushes_are_encoded_and_decoded_as_the_sdk_does(seed):
    mask = np.random.default_rng(seed).random((150, 200)) < (0, 0.001, 0.5, 1)[seed]
    decoded = brush.decode_rle(brushes.encode_brush(mask)).reshape(150, 200, 4)
    np.testing.assert_array_equal(decoded[..., 3], mask * 255)
    encoded = brush.mask2rle(mask.astype(np.uint8) * 255)
    np.testing.assert_array_equal(brushes.decode_brush(encoded, 150, 200), mask)


def test_brushes_polygons_and_ellipses_become_a_mask(tmp_path):
    painted = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    painted[5:9, 60:75] = 200, 30, 30, 255
    painted[4, 60:75] = 200, 30, 30, 40  # The browser's soft edge is outside.
    results = (
        region("brushlabels", "crack", format="rle", rle=brush.encode_rle(painted.ravel())),
        region("polygonlabels", "rust", points=[[0, 0], [25, 0], [25, 50], [0, 50]]),
        region("ellipselabels", "dent", x=50, y=50, radiusX=15, radiusY=10, rotation=90),
    )
    label_studio(photos(tmp_path, "a.png"), task("a.png", annotation(*results)))
    mask = masks_by_path(load("image_masks", tmp_path, *WHOLE))["a.png"]

    np.testing.assert_array_equal(mask == "crack", painted[..., 3] == 255)
    assert (mask == "rust").sum() == (mask[:20, :20] == "rust").sum() == 400
    rows, columns = np.nonzero(mask == "dent")
    assert (np.ptp(rows) + 1, np.ptp(columns) + 1) == (24, 8)
    assert ("crack", 60, 5, 75, 9) in load_boxes(tmp_path)["a.png"]


@pytest.mark.parametrize("damage", [lambda rle: rle[:-4], lambda rle: [9, *rle], lambda _: "x"])
def test_a_damaged_brush_names_its_task(tmp_path, damage):
    rle = damage(brush.mask2rle(np.eye(HEIGHT, WIDTH, dtype=np.uint8) * 255))
    entry = task("a.png", annotation(region("brushlabels", "crack", format="rle", rle=rle)))
    with pytest.raises(UserError, match="task 1: the annotation does not follow"):
        load("image_masks", label_studio(photos(tmp_path, "a.png"), entry), *WHOLE)


def test_choices_are_classes_or_tags(tmp_path):
    tasks = [
        task("a.png", annotation(choices("cat"))),
        task("b.png", annotation(choices("big dog"))),
        task("c.png", annotation()),
    ]
    label_studio(photos(tmp_path, "a.png", "b.png", "c.png", "d.png"), *tasks)
    for dataset in ("image_folder", "image_table"):
        assert labels_by_path(load(dataset, tmp_path, *WHOLE)) == {
            "a.png": "cat",
            "b.png": "big dog",
        }

    label_studio(tmp_path, *tasks, task("d.png", annotation(choices("cat", "big dog"))))
    with pytest.raises(UserError, match="dataset=image_table task=multilabel"):
        load("image_folder", tmp_path)
    tags = labels_by_path(load("image_table", tmp_path, "task=multilabel", *WHOLE))
    assert tags == {
        "a.png": ["cat"],
        "b.png": ["big dog"],
        "c.png": [],
        "d.png": ["big dog", "cat"],
    }


def test_two_questions_about_each_image_need_a_choice(tmp_path):
    sharp = choices("sharp", control="quality")
    tasks = [task(f"{name}.png", annotation(choices(name), sharp)) for name in "ab"]
    label_studio(photos(tmp_path, "a.png", "b.png"), *tasks)
    with pytest.raises(UserError, match=r"dataset.leave_out=\[quality\]"):
        load("image_folder", tmp_path)
    pipe = load("image_folder", tmp_path, *WHOLE, "dataset.leave_out=[quality]")
    assert labels_by_path(pipe) == {"a.png": "a", "b.png": "b"}


def test_an_export_beside_other_labels_needs_a_choice(tmp_path):
    tasks = [task(f"{name}.png", annotation(choices("dog"))) for name in "ab"]
    label_studio(photos(tmp_path, "cat/a.png", "dog/b.png"), *tasks, name="export.json")
    with pytest.raises(UserError, match=r"dataset.leave_out=export\.json.*dataset=image_table"):
        load("image_folder", tmp_path)
    by_folder = labels_by_path(
        load("image_folder", tmp_path, *WHOLE, "dataset.leave_out=export.json")
    )
    assert by_folder["cat/a.png"] == "cat"
    assert labels_by_path(load("image_table", tmp_path, *WHOLE))["cat/a.png"] == "dog"

    text(tmp_path / "labels.csv", "image,label\ncat/a.png,x\ndog/b.png,y\n")
    with pytest.raises(UserError, match=r"dataset.leave_out=labels\.csv"):
        load("image_table", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_that_an_editor_saved_again_is_the_same(tmp_path, encoding):
    content = json.dumps([task("a.png", annotation(rectangle("cat")))], indent=2)
    (photos(tmp_path, "a.png") / "export.json").write_text(content, encoding, newline="\r\n")
    assert load_boxes(tmp_path) == {"a.png": [CAT]}
