"""Grouping votes into objects, joining them across tiles, and scoring them, with no network."""

import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from pipelines.io.outlines import Outlines
from pipelines.metrics.detection import MaskAveragePrecision
from pipelines.standalone.grouping import FoundObject, group_pixels
from pipelines.standalone.instances import InstanceSegmenter, join_objects
from pipelines.standalone.preprocessing import Placement, resize
from pipelines.tasks.instances.matching import pair_masks, score_masks
from pipelines.tasks.objects.review import OUTCOMES, build_outcome_table
from tests.instances.objects import (
    add_to_coco,
    assert_same_objects,
    disc,
    encode,
    numbered,
    rectangle,
    score_by_pycocotools,
    vote,
)


def predict(objects, size):
    """Return the outputs for objects that are given as a mask, a score and a label."""
    whole = np.s_[0 : size[0], 0 : size[1]]
    return join_objects([FoundObject(whole, *item) for item in objects], size, size)


def score(predicted, objects, crowds=(), rows=300):
    truths = np.tile(np.float32([0, 0, 0, 0, 0, -1]), (rows, 1))
    for index, (label, _) in enumerate(objects):
        truths[index, 4:] = index in crowds, label
    regions = [(1, encode(mask)) for _, mask in objects]
    patches = Outlines(regions, *predicted["instances"].shape[:2]).iterate_patches()
    return score_masks(predicted, truths, patches)


def list_objects(outputs):
    numbers = outputs["instances"][..., 0]
    return [(label, numbers == index) for index, label in enumerate(outputs["labels"], 1)]


@pytest.mark.parametrize("seed", range(3))
def test_mask_map_equals_pycocotools_with_overlaps_crowds_and_many_objects(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size = 120, 150
    rows, results = [], []
    for image_id, count in enumerate([260, 12, 0, 30], 1):
        discs = np.column_stack([rng.uniform(0, size[::-1], (count, 2)), rng.uniform(2, 7, count)])
        labels = (rng.random(count) < 0.2).astype(int)
        labels[:2] = [0, 1][:count]
        objects = [(label, disc(*item, size)) for label, item in zip(labels, discs, strict=True)]
        crowds = [count] * (count == 30)
        objects += [(0, disc(75, 60, 40, size))] * len(crowds)
        named = [("ab"[label], mask) for label, mask in objects]
        truth_file = add_to_coco(tmp_path, f"{image_id}.png", named, size, crowds)

        guesses = np.vstack([discs + rng.normal(0, 0.5, discs.shape), rng.uniform(3, 9, (2, 3))])
        guessed_labels = np.append(labels, [0, 1]) ^ (rng.random(count + 2) < 0.1)
        masks = [disc(*item, size) for item in guesses]
        predicted = predict(zip(masks, rng.random(count + 2), guessed_labels, strict=True), size)
        rows.append(score(predicted, objects, crowds))
        for (label, mask), value in zip(list_objects(predicted), predicted["scores"], strict=True):
            entry = {"image_id": image_id, "category_id": int(label) + 1, "score": float(value)}
            results.append(entry | {"segmentation": encode(mask)})

    scores = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    assert (scores["detections"][0, :, 5] == 0).sum() > 100
    metric = MaskAveragePrecision()
    expected = score_by_pycocotools(truth_file, results)
    assert metric.compute(metric.measure(scores)) == pytest.approx(expected, abs=1e-9)
    assert 0.1 < expected["mask_map"] < 0.9


def test_each_kind_of_mistake_is_named():
    def cell(x0, x1):
        return rectangle(x0, 0, x1, 10, (10, 120))

    truths = [cell(0, 10), cell(12, 22), cell(24, 30), cell(30, 36), cell(36, 42), cell(50, 71)]
    guesses = [cell(0, 10), cell(24, 42), cell(50, 57), cell(57, 64), cell(64, 71), cell(80, 90)]
    objects = [(0, mask) for mask in (*truths, cell(100, 110))]
    predicted = [(mask, 0.9, 0) for mask in guesses]
    predicted += [(cell(100, 110), 0.9, 1), (cell(12, 22), 0.2, 0)]
    scores = score(predict(predicted, (10, 120)), objects)

    def count_outcomes(threshold):
        pairings = pair_masks(scores, np.full(2, threshold))
        header, row = build_outcome_table({"path": np.array(["a"])}, [pairings], OUTCOMES)
        return dict(zip(header[1:], row[1:], strict=True))

    expected = {"right": 1, "missed": 1, "false": 1, "mislabelled": 1, "merged": 3, "split": 1}
    assert count_outcomes(0.5) == expected
    assert count_outcomes(0.1) == expected | {"right": 2, "missed": 0}


def test_votes_separate_touching_objects_and_keep_holes_and_parts():
    ring = rectangle(2, 2, 30, 30) & ~rectangle(8, 8, 24, 24)
    parts = rectangle(34, 2, 38, 8) | rectangle(50, 2, 56, 12)
    row = [rectangle(x, 30, x + 5, 36) for x in range(40, 75, 5)]
    masks = [ring, rectangle(10, 10, 20, 20), parts, *row, rectangle(79, 0, 80, 1)]
    labels = [0, 1] + [0] * 9
    objects = group_pixels(vote(numbered(masks), labels, 2))
    outputs = join_objects(objects, (40, 80), (40, 80))
    assert_same_objects(list_objects(outputs), zip(labels, masks, strict=True))

    for index, (_, mask) in enumerate(list_objects(outputs)):
        ys, xs = np.nonzero(mask)
        assert outputs["boxes"][index].tolist() == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        assert outputs["areas"][index] == mask.sum()
        np.testing.assert_allclose(
            outputs["centres"][index], np.add(center_of_mass(mask), 0.5)[::-1]
        )


def test_an_object_too_large_to_see_whole_is_not_split():
    """Each pixel of a long band votes for only the 40 pixels around it."""
    band = rectangle(0, 10, 300, 30, (40, 300))
    maps = vote(numbered([band]))
    maps["sides"][..., [0, 2]] = maps["sides"][..., [0, 2]].clip(max=20)
    assert [item.mask.sum() for item in group_pixels(maps)] == [band.sum()]


def test_large_objects_that_touch_stay_apart_where_their_votes_blend():
    size = 120, 200
    masks = [rectangle(10, 10, 100, 110, size), rectangle(100, 10, 190, 110, size)]
    maps = vote(numbered(masks))
    # Over the 60 pixels around the border, the votes turn from one box into the other.
    xs = np.arange(200) + 0.5
    shifts = np.interp(xs, [70, 130], [0, 90])
    maps["sides"][..., 0], maps["sides"][..., 2] = xs - 10 - shifts, 100 + shifts - xs
    maps["quality"][..., 0] = np.interp(abs(xs - 100), [0, 45, 90], [0.5, 1, 0.9])

    largest = sorted(group_pixels(maps), key=lambda item: item.mask.sum())[-2:]
    assert sorted(item.window[1].start < 100 for item in largest) == [False, True]
    assert all(0.75 * 9000 < item.mask.sum() <= 9000 for item in largest)


def build_perfect_model(shrinks_to=None):
    """Return a model whose network reads the objects from an image of their numbers."""

    def preprocess(image):
        scale = shrinks_to / max(image.shape) if shrinks_to else 1
        pixels = resize(image, np.multiply(image.shape[:2], scale).round(), "nearest")
        return {"images": pixels}, Placement(image.shape[:2])

    def run_network(batch):
        return {name: values[None] for name, values in vote(batch["images"][0, ..., 0]).items()}

    return InstanceSegmenter(
        classes=["a"],
        preprocess=preprocess,
        run_network=run_network,
        input_names=["images"],
        output_names=["quality"],
        thresholds=[0.3],
        resizes=bool(shrinks_to),
    )


@pytest.mark.parametrize("seed", range(4))
def test_objects_on_seams_come_out_once_and_whole(seed):
    """Some objects are larger than a tile, and some touch each other."""
    rng = np.random.default_rng(seed)
    size = 203, 260
    numbers = np.zeros(size, np.int32)
    for number, radius in enumerate([45, 38, *rng.uniform(4, 12, 60)], 1):
        mask = disc(*rng.uniform(0, size[::-1]), radius, size)
        if (numbers[mask] > 0).mean() < 0.1:
            numbers[mask & (numbers == 0)] = number
    outputs = build_perfect_model().predict(numbers[..., None], tile=64)
    expected = [(0, numbers == number) for number in np.unique(numbers)[1:]]
    assert_same_objects(list_objects(outputs), expected)


def test_a_very_large_image_is_tiled_without_being_asked(monkeypatch):
    monkeypatch.setattr("pipelines.standalone.instances.MAX_WHOLE_PIXELS", 100**2)
    monkeypatch.setattr("pipelines.standalone.instances.DEFAULT_TILE_SIZE", 64)
    masks = [disc(x, 64, 14, (150, 200)) for x in (32, 96, 160)]
    image = numbered(masks)[..., None]
    model = build_perfect_model()
    shapes = []
    run_network = model.run_network
    vars(model)["run_network"] = lambda batch: (
        shapes.append(batch["images"].shape) or run_network(batch)
    )

    prepared = model.prepare(image)
    served = model.to_original(model.run_batch([prepared])[0], prepared.placement)
    for outputs in (model.predict(image), served):
        assert_same_objects(list_objects(outputs), [(0, mask) for mask in masks])
    assert set(shapes) == {(1, 64, 64, 1)}


@pytest.mark.parametrize("tile", [None, 200])
def test_a_resized_images_objects_are_in_the_originals_pixels(tile):
    masks = [disc(100, 90, 60, (301, 403)), disc(403, 301, 80, (301, 403))]
    outputs = build_perfect_model(shrinks_to=100).predict(numbered(masks)[..., None], tile=tile)
    found = sorted((mask for _, mask in list_objects(outputs)), key=np.sum, reverse=True)
    for mask, expected in zip(found, masks, strict=True):
        assert (mask & expected).sum() / (mask | expected).sum() > 0.96
    assert found[1][-1, -1]
