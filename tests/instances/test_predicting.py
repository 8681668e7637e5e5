"""What a run of task=instances writes, and that it agrees with its validation."""

import json
import shutil

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from pycocotools import mask as coco

import pipelines
from pipelines.io.decoding import Decoder
from pipelines.io.pixel_size import read_pixel_area
from tests import making
from tests.boxes import text
from tests.driving import EACH_TASK, command, load, refusal, results, rows_of, slow_but, train
from tests.instances.objects import (
    add_to_coco,
    assert_same_objects,
    disc,
    read_objects,
    score_by_pycocotools,
)
from tests.labelling.tools import WHOLE


@pytest.fixture(scope="module")
def val():
    return pipelines.load("dataset=image_instances").data.root / "val"


def score_predictions(output, truth_file):
    """Return pycocotools' scores for the COCO file that `predict` wrote."""
    document, truth = (json.loads(path.read_text()) for path in (output, truth_file))
    true_ids = {image["file_name"]: image["id"] for image in truth["images"]}
    ids = {image["id"]: true_ids[image["file_name"]] for image in document["images"]}
    entries = [
        {key: item[key] for key in ("category_id", "segmentation", "score")}
        | {"image_id": ids[item["image_id"]]}
        for item in document["annotations"]
    ]
    return score_by_pycocotools(truth_file, entries)


@pytest.mark.parametrize(
    "overrides", slow_but([(), ("dataset.longer_side=160", "task.tta=true")], quick=[()])
)
def test_validation_equals_pycocotools_on_what_predict_writes(runs, val, tmp_path, overrides):
    run = pipelines.open_run(runs("instances"), *overrides)
    run.write_predictions(tmp_path / "out", val, threshold=0)
    expected = score_predictions(tmp_path / "out/predictions.coco.json", val / "annotations.json")
    metrics = run.evaluate()
    assert {name: metrics[f"val/{name}"] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert expected["mask_map50"] > 0.3


def test_the_files_describe_the_same_objects_and_load_again(runs, val, tmp_path):
    output = tmp_path / "out"
    command(
        "predict", f"run={runs('instances')}", f"input={val}", f"output={output}", "overlay=true"
    )
    rows = rows_of(output / "predictions.csv")
    annotations = json.loads((output / "predictions.coco.json").read_text())["annotations"]
    assert len(rows) == len(annotations) > 50
    objects = {}
    for row, annotation in zip(rows, annotations, strict=True):
        picture = Image.open(output / row["instances"])
        assert (picture.mode, picture.size) == ("I;16", (128, 96))
        mask = np.asarray(picture) == int(row["number"])
        np.testing.assert_array_equal(coco.decode(annotation["segmentation"]), mask)
        ys, xs = np.nonzero(mask)
        expected = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, mask.sum()
        expected += xs.mean() + 0.5, ys.mean() + 0.5, annotation["score"]
        names = "x0", "y0", "x1", "y1", "area", "centre_x", "centre_y", "score"
        assert [float(row[name]) for name in names] == pytest.approx(expected, abs=0.01)
        assert row["physical_area"] == row["area_unit"] == ""
        objects.setdefault(row["path"], []).append((row["class"], mask))

    counts = rows_of(output / "counts.csv")
    assert len(counts) == len(list((output / "overlays").iterdir())) == 24
    for row in counts:
        labels = [label for label, _ in objects.get(row["path"], [])]
        assert [int(row[name]) for name in ("round", "long")] == [
            *map(labels.count, ("round", "long"))
        ]

    pipe = load("image_instances", output, *WHOLE)
    assert_same_objects(read_objects(pipe, str(val / rows[0]["path"])), objects[rows[0]["path"]])


def test_outputs_never_stand_for_an_input_that_is_gone(runs, val, tmp_path):
    image = shutil.copy(val / "003.jpg", tmp_path / "gone.jpg")
    run = pipelines.open_run(runs("instances"))
    run.write_predictions(tmp_path / "out", image, threshold=0)
    image.unlink()
    with pytest.raises(pipelines.UserError, match=r"gone\.jpg"):
        load("image_instances", tmp_path / "out", *WHOLE).data.load(0)


@pytest.mark.parametrize("tool", ["label_studio", "cvat"])
def test_prelabels_come_back_as_the_same_objects(runs, val, tmp_path, tool):
    run = pipelines.open_run(runs("instances"))
    image = max(val.glob("*.jpg"), key=lambda path: path.stat().st_size)
    (tmp_path / "batch").mkdir()
    shutil.copy(image, tmp_path / "batch")
    run.write_predictions(tmp_path / "out", tmp_path / "batch", format=tool)
    if tool == "cvat":
        shutil.copy(tmp_path / "out/predictions.cvat.xml", tmp_path / "batch")
    else:  # The annotator submits each prediction unchanged.
        tasks = json.loads((tmp_path / "out/predictions.label_studio.json").read_text())
        text(tmp_path / "batch/export.json", [t | {"annotations": t["predictions"]} for t in tasks])

    [outputs] = run.predict(image)
    masks = [outputs["instances"][..., 0] == n + 1 for n in range(len(outputs["labels"]))]
    assert len(masks) > 3
    expected = zip(np.array(run.classes)[outputs["labels"]], masks, strict=True)
    pipe = load("image_instances", tmp_path / "batch", *WHOLE)
    assert_same_objects(read_objects(pipe, image.name), expected)


def test_a_submission_has_a_row_for_each_object(runs, val, tmp_path):
    image = max(val.glob("*.jpg"), key=lambda path: path.stat().st_size)
    making.save(tmp_path / "test/a/images/a.png", np.asarray(Image.open(image)))
    blank = np.full((40, 40, 3), (235, 215, 225), np.uint8)
    making.save(tmp_path / "test/blank/images/blank.png", blank)
    sample = text(tmp_path / "sample.csv", "ImageId,EncodedPixels\nblank,1 1\na,1 1\na,2 2\n")
    run = pipelines.open_run(runs("instances"))
    run.write_predictions(tmp_path / "out", submission=sample)

    empty, *rows = rows_of(tmp_path / "out/submission.csv")
    assert empty == {"ImageId": "blank", "EncodedPixels": ""}
    numbers = np.zeros(96 * 128, int)
    for number, row in enumerate(rows, 1):
        for start, length in np.array(row["EncodedPixels"].split(), int).reshape(-1, 2):
            numbers[start - 1 : start - 1 + length] = number
    [outputs] = run.predict(image)
    assert len(rows) == len(outputs["scores"]) > 3
    np.testing.assert_array_equal(numbers.reshape(128, 96).T, outputs["instances"][..., 0])


PIXELS = np.zeros((20, 30), np.uint8)
STATED_SIZES = {
    "ImageJ": (
        {"imagej": True, "resolution": (2, 4), "metadata": {"unit": "um"}},
        (0.125, "µm²"),
    ),
    "OME": (
        {"ome": True, "metadata": {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.3}},
        (0.06, "µm²"),
    ),
    "centimetres": ({"resolution": (100, 100), "resolutionunit": "CENTIMETER"}, (1e-4, "cm²")),
    "a scan": ({"resolution": (500, 500), "resolutionunit": "INCH"}, (4e-6, "in²")),
    "a screen's": ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
    "none": ({}, None),
}


def read_area(path):
    return read_pixel_area(path, Decoder().read_georeference(path), PIXELS.shape)


@pytest.mark.parametrize("kind", STATED_SIZES)
def test_a_pixels_area_is_the_one_that_a_tiff_states(tmp_path, kind):
    options, expected = STATED_SIZES[kind]
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert read_area(tmp_path / "a.tif") == (expected and pytest.approx(expected))


def test_a_tiffs_object_numbers_keep_its_scale_in_a_form_that_imagej_opens(runs, val, tmp_path):
    pixels = np.asarray(Image.open(val / "003.jpg"))
    sizes = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "a.tif", pixels, ome=True, metadata=sizes)
    pipelines.open_run(runs("instances")).write_predictions(tmp_path / "out", tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "out/instances/a.tif") as file:
        page = file.pages.first
        assert (page.shape, page.dtype, page.is_tiled) == (pixels.shape[:2], np.uint16, False)
        assert (page.get_resolution(), file.imagej_metadata["unit"]) == ((5, 2), "um")


def save_map(path, pixels, crs, transform):
    options = {"crs": crs, "transform": rasterio.Affine(*transform), "dtype": pixels.dtype}
    height, width, count = np.atleast_3d(pixels).shape
    with rasterio.open(path, "w", "GTiff", width, height, count, **options) as file:
        file.write(np.moveaxis(np.atleast_3d(pixels), 2, 0))
    return path


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        ("EPSG:32633", (0.5, 0, 500_000, 0, -0.5, 6_000_000), 0.25),
        ("EPSG:2263", (1, 0, 1_000_000, 0, -1, 200_000), 0.3048**2),  # in feet
        # At 60 degrees north, a degree is 55,800 m wide and 111,412 m high.
        ("EPSG:4326", (1e-5, 0, 10, 0, -1e-5, 60), 0.558 * 1.11412),
        ("EPSG:3857", (1, 0, 0, 0, -1, 8_399_738), 0.558 * 1.11412 / 2 / 1.113195**2),
    ],
)
def test_a_maps_pixel_has_its_area_on_the_ground(tmp_path, crs, transform, area):
    path = save_map(tmp_path / "a.tif", PIXELS, crs, transform)
    assert read_area(path) == (pytest.approx(area, rel=1e-3), "m²")


def test_a_geotiffs_objects_have_square_metres_and_its_georeference(runs, val, tmp_path):
    pixels = np.asarray(Image.open(val / "003.jpg"))
    path = save_map(tmp_path / "a.tif", pixels, "EPSG:32633", (2, 0, 500_000, 0, -2, 6_000_000))
    pipelines.open_run(runs("instances")).write_predictions(tmp_path / "out", path, threshold=0)
    row = rows_of(tmp_path / "out/predictions.csv")[0]
    assert (float(row["physical_area"]), row["area_unit"]) == (4 * int(row["area"]), "m²")
    with rasterio.open(tmp_path / "out" / row["instances"]) as file, rasterio.open(path) as source:
        assert (file.dtypes, file.transform) == (("uint16",), source.transform)
        assert not file.profile["tiled"]  # ImageJ opens only strips.
        assert (file.read(1) == 1).sum() == int(row["area"])


@pytest.mark.slow
def test_a_scene_is_read_in_tiles_and_has_the_objects_of_its_parts(runs, val, tmp_path):
    run = pipelines.open_run(runs("instances"))
    part = np.asarray(Image.open(max(val.glob("*.jpg"), key=lambda path: path.stat().st_size)))
    scene = np.full((2100, 2100, 3), (235, 215, 225), np.uint8)
    scene[736:832, 704:832] = part  # The first two seams cross at 768.
    tifffile.imwrite(tmp_path / "a.tif", scene, tile=(256, 256))
    run.write_predictions(tmp_path / "out", tmp_path / "a.tif", overlay=True)

    [expected] = run.predict(scene[512:1024, 512:1024])
    numbers = tifffile.imread(tmp_path / "out/instances/a.tif")
    assert len(expected["scores"]) > 3
    np.testing.assert_array_equal(numbers[512:1024, 512:1024], expected["instances"][..., 0])
    assert numbers.max() == len(expected["scores"])
    assert tifffile.imread(tmp_path / "out/overlays/a.tif").shape == scene.shape


@pytest.mark.slow
def test_an_export_scores_as_its_run_and_mistakes_are_listed(runs, exports, tmp_path):
    pair = f"run=[{runs('instances')},{exports('instances')}]"
    command("compare", pair, f"output={tmp_path / 'compared'}")
    record = json.loads((tmp_path / "compared/compare.json").read_text())
    assert record["metric"] == "val/mask_map"
    assert abs(record["difference"]) < 1e-3 < record["a"]["value"]

    command("mistakes", f"run={runs('instances')}", f"output={tmp_path / 'mistakes'}")
    answers = " ".join(row["answer"] for row in rows_of(tmp_path / "mistakes/mistakes.csv"))
    assert "split" in answers


@pytest.mark.slow
def test_the_step_compiles_and_a_resized_run_keeps_its_scale(tmp_path):
    for split in ("train", "val"):
        for index in range(2):
            mask = disc(400 + 100 * index, 300, 200, (900, 1200))
            making.save_apart(tmp_path / split / f"{index}.png", np.uint8(200) * mask)
            add_to_coco(tmp_path / split, f"{index}.png", [("disc", mask)])
    settings = (*EACH_TASK["instances"], f"dataset.root={tmp_path}", "trainer.max_steps=2")
    run = train(tmp_path / "outputs/run", *settings, "trainer.xla=true")
    assert "not compiled" not in (run / "train.log").read_text()

    shutil.rmtree(tmp_path / "train")
    export = pipelines.open_run(run).export(format="onnx")
    [step] = json.loads((export / "export.json").read_text())["steps"]
    assert (step["side"], step["amount"]) == ("longer", 384)
    [outputs] = pipelines.open_export(export).predict(tmp_path / "val/0.png")
    assert outputs["instances"].shape == (900, 1200, 1)


def test_a_detector_is_refused_on_instance_masks(tmp_path, capsys):
    arguments = "dataset=image_instances", "task=detect", f"hydra.run.dir={tmp_path}", "logger=none"
    assert "takes dataset=image_boxes" in refusal(capsys, "train", *arguments)


@pytest.mark.slow
@pytest.mark.release
def test_a_few_large_objects_of_several_classes_are_learned(tmp_path):
    rng = np.random.default_rng(0)
    size = 160, 160
    for split, count in (("train", 60), ("val", 16)):
        for index in range(count):
            pixels = making.smooth(*size, seed=rng.integers(1e9)) // 3
            masks, labels = [], rng.integers(0, 3, 3)
            for label in labels:
                mask = disc(*rng.uniform(20, 140, 2), rng.uniform(30, 55), size)
                pixels[mask] = np.roll([200, 60, 60], label) + rng.integers(-50, 50)
                masks = [*(other & ~mask for other in masks), mask]
            making.save(tmp_path / split / f"{index}.png", pixels)
            objects = [
                item
                for item in zip(np.array([*"rgb"])[labels], masks, strict=True)
                if item[1].sum() > 300
            ]
            add_to_coco(tmp_path / split, f"{index}.png", objects)
    run = train(tmp_path / "outputs/run", "dataset=image_instances", f"dataset.root={tmp_path}")
    assert results(run)["metrics"]["val/mask_map50"] > 0.7
