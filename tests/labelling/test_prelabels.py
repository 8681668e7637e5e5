"""Pre-labels suit the tools' own libraries, and come back as the predictions that they were."""

import json
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest
from cvat_sdk.masks import decode_mask
from label_studio_sdk.converter import brush
from label_studio_sdk.label_interface import LabelInterface

from pipelines import FieldSpec, Kind, Schema, output_types
from pipelines.core.settings import PredictOptions
from pipelines.inference.prelabels import write_prelabels_and_yield
from pipelines.output_types.base import InputImage, Prediction
from tests.boxes import text
from tests.driving import command, load, refusal, rows_of
from tests.labelling import tools
from tests.labelling.tools import HEIGHT, WHOLE, WIDTH

CLASSES = ("background", 'a <b> & "c"', "$5 note")
NAME = "day 1/é & #1.png"
MASK = np.random.default_rng(0).integers(0, 3, (HEIGHT, WIDTH, 1), np.uint8)
MASK[:3], MASK[:, -9:] = 0, 0
SCHEMA = Schema(fields={}, size=None, classes=CLASSES)
TAGS = Schema(fields={"tags": FieldSpec(Kind.VALUE, classes=CLASSES)}, size=None)
PROBABILITIES = np.array([0.1, 0.3, 0.6], np.float32)
# Each kind's output type and outputs.
CASES = {
    "class": (output_types.ScoresOutput(SCHEMA), {"probabilities": PROBABILITIES}),
    "tag": (
        output_types.TagScoresOutput(TAGS),
        {"probabilities": PROBABILITIES, "tags": np.array([0, 1, 1])},
    ),
    "box": (
        output_types.BoxesOutput(SCHEMA),
        {
            "boxes": np.array([[8, 4, 80, 30], [0, 0, 3, 7]], np.float32),
            "scores": np.array([0.9, 0.5]),
            "labels": np.array([2, 1]),
        },
    ),
    "mask": (output_types.MasksOutput(SCHEMA), {"mask": MASK}),
}


def write(folder, kind, tool, prefix=None):
    output_type, outputs = CASES[kind]
    prediction = Prediction(NAME, outputs, InputImage((HEIGHT, WIDTH), file=folder / NAME))
    options = replace(PredictOptions(assets=folder), format=tool, url_prefix=prefix)
    list(write_prelabels_and_yield(iter([prediction]), folder, output_type, options, "model"))
    return tools.photos(folder, NAME)


def read_tasks(folder):
    return json.loads((folder / "predictions.label_studio.json").read_text())


@pytest.mark.parametrize("kind", CASES)
def test_label_studios_sdk_accepts_the_config_and_the_predictions(tmp_path, kind):
    [task] = read_tasks(write(tmp_path, kind, "label_studio"))
    interface = LabelInterface((tmp_path / "label_studio_config.xml").read_text())
    interface.validate()
    [prediction] = task["predictions"]
    assert interface.validate_prediction(prediction, return_errors=True) == []
    assert "annotations" not in task

    value = prediction["result"][0]["value"]
    value[prediction["result"][0]["type"]] = ["another class"]
    assert not interface.validate_prediction(prediction)


def test_the_tools_sdks_decode_the_masks(tmp_path):
    [task] = read_tasks(write(tmp_path, "mask", "label_studio"))
    results = [result | result["value"] for result in task["predictions"][0]["result"]]
    layers = brush.decode_from_annotation("label", results)
    document = ElementTree.parse(write(tmp_path, "mask", "cvat") / "predictions.cvat.xml")
    for index, layer, mask in zip((1, 2), layers.values(), document.iter("mask"), strict=True):
        left, top, width, height = (int(mask.get(k)) for k in ("left", "top", "width", "height"))
        points = [
            *map(int, mask.get("rle").split(",")),
            left,
            top,
            left + width - 1,
            top + height - 1,
        ]
        decoded = decode_mask(points, image_width=WIDTH, image_height=HEIGHT)
        np.testing.assert_array_equal(decoded, MASK[..., 0] == index)
        np.testing.assert_array_equal(layer > 0, MASK[..., 0] == index)


@pytest.mark.parametrize("tool", ["label_studio", "cvat"])
@pytest.mark.parametrize("kind", CASES)
def test_prelabels_that_are_confirmed_load_as_what_was_predicted(tmp_path, kind, tool):
    write(tmp_path, kind, tool)
    if tool == "label_studio":
        [task] = read_tasks(tmp_path)
        text(tmp_path / "export.json", [task | {"annotations": task["predictions"]}])

    if kind == "box":
        boxes = tools.boxes_by_path(load("image_boxes", tmp_path, *WHOLE))
        assert boxes == {NAME: [(CLASSES[2], 8, 4, 80, 30), (CLASSES[1], 0, 0, 3, 7)]}
    elif kind == "mask":
        masks = tools.masks_by_path(load("image_masks", tmp_path, *WHOLE))
        np.testing.assert_array_equal(masks[NAME], np.array(CLASSES)[MASK[..., 0]])
    elif kind == "tag":
        tags = tools.labels_by_path(load("image_table", tmp_path, "task=multilabel", *WHOLE))
        assert tags == {NAME: sorted(CLASSES[1:])}
    else:
        assert tools.labels_by_path(load("image_folder", tmp_path, *WHOLE)) == {NAME: CLASSES[2]}


def test_an_address_is_the_prefix_and_the_encoded_path(tmp_path):
    def address(prefix):
        return read_tasks(write(tmp_path, "class", "label_studio", prefix))[0]["data"]["image"]

    assert parse_qs(urlsplit(address(None)).query) == {"d": [str(tmp_path / NAME)[1:]]}
    assert parse_qs(urlsplit(address("/data/local-files/?d=pool")).query) == {"d": [f"pool/{NAME}"]}
    assert address("http://localhost:81/") == "http://localhost:81/day%201/%C3%A9%20%26%20%231.png"
    assert address("s3://bucket") == f"s3://bucket/{NAME}"


@pytest.mark.slow
def test_an_export_writes_prelabels_for_every_image_beside_the_usual_files(
    exports, tmp_path, capsys
):
    pool = tools.photos(tmp_path / "pool", "a.png", "b.png")
    predict = "predict", f"run={exports('detect')}", f"input={pool}", "format=label_studio"
    for threshold in (0.02, 1):
        output = tmp_path / str(threshold)
        command(*predict, f"output={output}", f"threshold={threshold}")
        counts = [len(task["predictions"][0]["result"]) for task in read_tasks(output)]
        assert len(counts) == 2
        assert sum(counts) == len(rows_of(output / "predictions.csv"))
        assert bool(sum(counts)) == (threshold < 1)
    assert "Give output=FOLDER" in refusal(capsys, *predict)
