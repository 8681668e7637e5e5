"""CVAT's XML for images loads as it comes. Its own SDK is the reference for masks."""

import numpy as np
import pytest
from cvat_sdk.masks import encode_mask

from pipelines import UserError
from tests.boxes import text
from tests.driving import column, load
from tests.labelling.tools import (
    HEIGHT,
    WHOLE,
    WIDTH,
    boxes_by_path,
    cvat,
    labels_by_path,
    masks_by_path,
    photos,
)

BOX = '<box label="cat" source="manual" occluded="0" xtl="20" ytl="10" xbr="40" ybr="20" {}/>'


def polygon(label, x0, y0, x1, y1, attributes=""):
    points = f"{x0},{y0};{x1},{y0};{x1},{y1};{x0},{y1}"
    return f'<polygon label="{label}" points="{points}" {attributes}/>'


def test_boxes_have_the_declared_classes_without_those_of_tags(tmp_path):
    parts = polygon("dog", 0, 0, 4, 4, 'group_id="1"') + polygon("dog", 8, 8, 12, 9, 'group_id="1"')
    images = {
        "a & b.png": BOX.format("") + '<tag label="night"/>',
        "day/b.png": BOX.format('rotation="90"') + parts,
        "empty.png": "",
    }
    pipe = load(
        "image_boxes", cvat(photos(tmp_path, *images), images, ["dog", "night", "cat"]), *WHOLE
    )
    assert pipe.schema.output_names == ("dog", "cat")
    assert boxes_by_path(pipe) == {
        "a & b.png": [("cat", 20, 10, 40, 20)],
        "day/b.png": [("cat", 25, 5, 35, 25), ("dog", 0, 0, 12, 9)],
        "empty.png": [],
    }


def test_a_mask_has_the_pixels_that_the_sdk_encoded(tmp_path):
    painted = np.zeros((HEIGHT, WIDTH), bool)
    painted[3:30, 11:50] = np.random.default_rng(0).random((27, 39)) < 0.5
    *runs, left, top, right, bottom = map(int, encode_mask(painted, [11, 3, 50, 30]))
    place = f'left="{left}" top="{top}" width="{right - left + 1}" height="{bottom - top + 1}"'
    shape = f'<mask label="crack" rle="{", ".join(map(str, runs))}" {place}/>'
    pipe = load("image_masks", cvat(photos(tmp_path, "a.png"), {"a.png": shape}), *WHOLE)
    np.testing.assert_array_equal(masks_by_path(pipe)["a.png"] == "crack", painted)

    cvat(tmp_path, {"a.png": shape.replace('rle="', 'rle="7, ')})
    with pytest.raises(UserError, match=r"image 0: .* do not fill"):
        load("image_masks", tmp_path, *WHOLE)


def test_a_higher_layer_covers_even_a_smaller_shape(tmp_path):
    shapes = polygon("road", 0, 0, 10, 10, 'z_order="0"') + polygon(
        "bus", 5, 0, 60, 40, 'z_order="1"'
    )
    pipe = load("image_masks", cvat(photos(tmp_path, "a.png"), {"a.png": shapes}), *WHOLE)
    mask = masks_by_path(pipe)["a.png"]
    assert ((mask == "road").sum(), (mask == "bus").sum()) == (50, 55 * 40)


def test_tags_are_classes_or_tags(tmp_path):
    images = {"a.png": '<tag label="cat"/>', "b.png": '<tag label="dog"/>', "c.png": ""}
    cvat(photos(tmp_path, *(f"images/{name}" for name in images)), images)
    classes = labels_by_path(load("image_folder", tmp_path, *WHOLE))
    assert classes == {"images/a.png": "cat", "images/b.png": "dog"}
    tags = labels_by_path(load("image_table", tmp_path, "task=multilabel", *WHOLE))
    assert list(tags.values()) == [["cat"], ["dog"], []]


def test_a_projects_subsets_are_splits(tmp_path):
    photos(tmp_path, "images/Train/1.png", "images/Validation/1.png")
    for number, subset in enumerate(("Train", "Validation")):
        images = {"1.png": BOX.format("")}
        cvat(tmp_path, images, name=f"{number}.xml", attributes=f'subset="{subset}"')
    pipe = load("image_boxes", tmp_path)
    assert column(pipe, "train", "path") == ["images/Train/1.png"]
    assert column(pipe, "val", "path") == ["images/Validation/1.png"]


def test_what_is_not_read_stops_the_load(tmp_path):
    shapes = BOX.format("") + '<polyline label="lane" points="0,0;9,9"/>'
    cvat(photos(tmp_path, "a.png"), {"a.png": shapes})
    with pytest.raises(UserError, match=r"dataset.leave_out=\[polyline\]"):
        load("image_boxes", tmp_path)
    assert load("image_boxes", tmp_path, *WHOLE, "dataset.leave_out=[polyline]").count("train") == 1

    text(tmp_path / "annotations.xml", '<annotations><track id="0" label="cat"/></annotations>')
    with pytest.raises(UserError, match="Export it as CVAT for images"):
        load("image_boxes", tmp_path)
