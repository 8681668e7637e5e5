"""Merging tiles, averaging runs and comparing exports, on synthetic predictions."""

import numpy as np
import pytest
from scipy import ndimage

from pipelines import Kind, UserError
from pipelines.output_types import BoxesOutput, ImagesOutput, MasksOutput, ScoresOutput
from tests import making

SCHEMA = making.schema({"image": Kind.INPUT}, (32, 32), classes=("one", "two"))


@pytest.mark.parametrize("size", [(70, 101), (32, 33), (5, 200)])
@pytest.mark.parametrize("scale", [1, 2])
def test_merged_tiles_equal_the_output_for_the_whole_image(size, scale):
    def blur_and_enlarge(pixels):
        blurred = ndimage.uniform_filter(pixels, (7, 7, 1))
        return {"image": blurred.repeat(scale, 0).repeat(scale, 1)}

    image = making.noise(*size, 3)
    merged = ImagesOutput(SCHEMA).merge_tiles(blur_and_enlarge, image, tile_size=16, margin=4)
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
    merged = BoxesOutput(SCHEMA).merge_tiles(detect_rectangles, image, tile_size=32, margin=16)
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


def test_an_export_may_be_off_by_one_in_an_image_but_not_in_a_mask():
    zeros = np.zeros((20, 20, 1), np.uint8)
    assert (
        ImagesOutput(SCHEMA).find_differing_output({"image": zeros + 1}, {"image": zeros}) is None
    )
    assert (
        ImagesOutput(SCHEMA).find_differing_output({"image": zeros + 2}, {"image": zeros})
        == "image"
    )
    assert MasksOutput(SCHEMA).find_differing_output({"mask": zeros + 1}, {"mask": zeros}) == "mask"


def test_exported_boxes_are_compared_regardless_of_their_order():
    def outputs(rows):
        return {"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]} | {
            "candidates": rows
        }

    rows = np.float32([[0, 0, 9, 9, 0.5, 0], [20, 20, 30, 40, 0.5, 1]])
    assert BoxesOutput(SCHEMA).find_differing_output(outputs(rows[::-1]), outputs(rows)) is None
    moved = rows + np.float32([1, 0, 1, 0, 0, 0])
    assert BoxesOutput(SCHEMA).find_differing_output(outputs(moved), outputs(rows)) == "boxes"
