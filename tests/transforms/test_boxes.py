"""Tests that boxes still fit the shapes in their images after augmentation."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests import boxes
from tests.driving import assert_same, joined, load
from tests.training.test_on_device import sent_and_finished

pytestmark = pytest.mark.slow
WIDTH, HEIGHT = 96, 64
AFFINE = "+aug.turn={_target_:pipelines.transforms.Affine,degrees:60,shift:0.2,scale:0.3}"


@pytest.fixture(scope="module")
def ellipses(tmp_path_factory):
    """An ellipse keeps its box under any affine map. Its class is its channel."""
    root, random = tmp_path_factory.mktemp("ellipses"), np.random.default_rng(0)
    for at in range(16):
        size = np.array([(WIDTH, HEIGHT), (2 * WIDTH, 2 * HEIGHT), (HEIGHT, HEIGHT)][at % 3])
        bands, rows = [Image.new("L", size.tolist()) for _ in range(3)], []
        for channel in random.permutation(3)[: at % 4]:
            sides = (random.uniform(0.25, 0.4, 2) * size).astype(int)
            corner = random.integers(size - sides)
            box = [*corner.tolist(), *(corner + sides).tolist()]
            ImageDraw.Draw(bands[channel]).ellipse([*box[:2], box[2] - 1, box[3] - 1], 255)
            rows.append((channel, *box))
        Image.merge("RGB", bands).save(root / f"{at}.png")
        boxes.text(root / f"{at}.xml", boxes.xml(rows))
    return root


def pipeline(root, *overrides):
    settings = "dataset.val_fraction=0", "dataset.normalization=raw", "batch_size=256"
    return load("image_boxes", root, f"dataset.size=[{HEIGHT},{WIDTH}]", *settings, *overrides)


def assert_on_their_pixels(batch):
    whole, (ys, xs) = 0, np.indices((HEIGHT, WIDTH)) + 0.5
    for image, own, labels in zip(batch["image"], batch["boxes"], batch["box_labels"], strict=True):
        assert (labels >= 0).tolist() == sorted(own.any(axis=1), reverse=True)
        shape = (image > 160) & (image.min(axis=2, keepdims=True) < 250)
        for box, label in zip(own * [WIDTH, HEIGHT, WIDTH, HEIGHT], labels, strict=True):
            x0, y0, x1, y1 = box
            near = (xs > x0 - 3) & (xs < x1 + 3) & (ys > y0 - 3) & (ys < y1 + 3)
            is_clear = min(x0, y0, WIDTH - x1, HEIGHT - y1) > 0.5 and (labels == label).sum() == 1
            if label >= 0 and is_clear:
                chosen, whole = shape[..., label] & near, whole + 1
                ends = [f(each[chosen]) for f in (np.min, np.max) for each in (xs, ys)]
                np.testing.assert_allclose(np.add(ends, [-0.5, -0.5, 0.5, 0.5]), box, atol=2)
        # A shape with no box is a sliver at the frame's edge.
        for channel in {0, 1, 2} - {*labels}:
            assert not shape[14:-14, 20:-20, channel].any()
    assert whole > 30


@pytest.mark.parametrize(
    "overrides",
    [
        ["aug=standard"],
        ["aug=mosaic", "aug.mosaic.probability=1"],
        ["aug=turn"],
        ["aug=flip", AFFINE],
    ],
    ids=["jitter", "mosaic", "turn", "affine"],
)
def test_each_box_fits_its_shape_on_the_host_and_on_the_device(ellipses, overrides):
    pipe = pipeline(ellipses, *overrides)
    assert_on_their_pixels(joined(pipe.batches("train").take(1)))
    assert_on_their_pixels({k: v.numpy() for k, v in sent_and_finished(pipe, 1)[1].items()})


def test_a_mosaic_is_reproducible_from_its_step_and_combines_four_images(ellipses):
    pipe = pipeline(ellipses, "aug=mosaic", "aug.mosaic.probability=1")
    third = joined(pipe.batches("train").skip(2).take(1))
    assert_same(third, joined(pipe.batches("train", start_step=2).take(1)))
    assert third["boxes"].shape == (256, 12, 4)
    assert (third["box_labels"] >= 0).sum(axis=1).max() > 3
