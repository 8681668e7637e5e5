"""Merging tiles, averaging runs and comparing exports, on synthetic predictions."""

import numpy as np
import pytest
from scipy import ndimage

from pipelines import Kind, UserError
from pipelines.inference.exports.verifying import EXPORT_TOLERANCE
from pipelines.output_types import BoxesOutput, ImagesOutput, MasksOutput, ScoresOutput
from pipelines.standalone.boxes import detect_in_tiles
from pipelines.standalone.dense import stitch_tiles
from pipelines.standalone.tiles import iterate_tiles
from tests import making

SCHEMA = making.schema({"image": Kind.INPUT}, (32, 32), classes=("one", "two"))


@pytest.mark.parametrize("size", [(70, 101), (32, 33), (5, 200)])
@pytest.mark.parametrize("scale", [1, 2])
def test_merged_tiles_equal_the_output_for_the_whole_image(size, scale):
    def blur_and_enlarge(pixels):
        blurred = ndimage.uniform_filter(pixels, (7, 7, 1))
        return {"image": blurred.repeat(scale, 0).repeat(scale, 1)}

    image = making.noise(*size, 3)
    merged = stitch_tiles(blur_and_enlarge, image, iterate_tiles(size, margin=4, tile_size=16))
    np.testing.assert_array_equal(merged["image"], blur_and_enlarge(image)["image"])


def detect_rectangles(pixels):
    """A perfect detector, for which a rectangle's level is its class plus 1."""
    regions = ndimage.find_objects(ndimage.label(pixels[..., 0])[0])
    boxes = [[x.start, y.start, x.stop, y.stop] for y, x in regions]
    return {
        "boxes": np.float32(boxes).reshape(-1, 4),
        "scores": np.full(len(boxes), 0.9, np.float32),
        "labels": np.int32([pixels[region].max() - 1 for region in regions]),
    }


@pytest.mark.parametrize("seed", range(5))
def test_tiled_detection_finds_each_object_once_and_untruncated(seed):
    random, image = np.random.default_rng(seed), np.zeros((200, 300, 3), np.uint8)
    for top in range(0, 200, 40):
        for left in range(0, 300, 30):
            (y, x), (height, width) = random.integers(0, 8, 2), random.integers(3, 21, 2)
            image[top + y :, left + x :][:height, :width] = random.integers(1, 3)
    merged = detect_in_tiles(detect_rectangles, image, 64)
    rows, expected = (
        sorted(np.column_stack([outputs["boxes"], outputs["labels"]]).tolist())
        for outputs in (merged, detect_rectangles(image))
    )
    assert rows == expected
    assert len(rows) == 50


def test_runs_are_averaged_with_a_weight_for_each_example():
    estimates = [{"probabilities": np.float32([[p, 1 - p]] * 2)} for p in (0.2, 0.6)]
    plain = ScoresOutput(SCHEMA).average(estimates, None)
    np.testing.assert_allclose(plain["probabilities"], [[0.4, 0.6]] * 2, atol=1e-6)
    weighted = ScoresOutput(SCHEMA).average(estimates, np.float32([[1, 0], [1, 1]]))
    np.testing.assert_allclose(weighted["probabilities"], [[0.4, 0.6], [0.6, 0.4]], atol=1e-6)
    with pytest.raises(UserError, match="is not a float"):
        ScoresOutput(SCHEMA).average([{"label": np.int32([1])}] * 2, None)


def differing(output_type, exported, expected):
    differences = output_type(SCHEMA).measure_differences(exported, expected)
    return [name for name, difference in differences.items() if difference > EXPORT_TOLERANCE]


def test_an_export_may_be_off_by_one_in_an_image_but_not_in_a_mask():
    for level in (0, 250):
        flat = np.full((20, 20, 1), level, np.uint8)
        assert differing(ImagesOutput, {"image": flat + 1}, {"image": flat}) == []
        assert differing(ImagesOutput, {"image": flat + 2}, {"image": flat}) == ["image"]
        assert differing(MasksOutput, {"mask": flat + 1}, {"mask": flat}) == ["mask"]


def test_an_export_that_gives_nan_or_lacks_an_output_differs():
    expected = {"probabilities": np.float32([0.5, 0.5])}
    for exported in ({"probabilities": np.float32([0.5, np.nan])}, {}):
        assert differing(ScoresOutput, exported, expected) == ["probabilities"]


def test_exported_boxes_are_compared_regardless_of_their_order():
    def outputs(rows):
        return {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]} | {
            "candidates": rows
        }

    rows = np.float32([[0, 0, 9, 9, 0.5, 0], [20, 20, 30, 40, 0.5, 1]])
    assert differing(BoxesOutput, outputs(rows[::-1]), outputs(rows)) == []
    moved = rows + np.float32([1, 0, 1, 0, 0, 0])
    assert differing(BoxesOutput, outputs(moved), outputs(rows)) == ["boxes", "candidates"]
