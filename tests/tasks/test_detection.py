"""The detector's average precision, NMS, target assignment and ranking of mistakes."""

import numpy as np
import pytest
import tensorflow as tf

from pipelines.metrics import detection as metrics
from pipelines.metrics import object_counts
from pipelines.tasks.detect import cells as detection
from pipelines.tasks.objects import review as box_review
from tests.boxes import by_pycocotools

NONE = [0, 0, 0, 0, 0, -1]


def random_boxes(random, *shape):
    corners = random.uniform(0, 0.7, (*shape, 2))
    return np.concatenate([corners, corners + random.uniform(0.05, 0.3, (*shape, 2))], -1)


def rows(values):
    return [[at, *k[:4], k[5], k[4]] for at, own in enumerate(values) for k in own if k[5] >= 0]


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_matches_pycocotools_with_crowds_and_empty_images(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(-1, 2 + seed, (12, 9, 1))
    truths = np.concatenate(
        [random_boxes(random, 12, 9), random.random((12, 9, 1)) < 0.2, labels], -1
    ).astype(np.float32)
    found = truths[:, random.integers(9, size=300)]
    found[..., :4] += random.normal(0, 0.01, (12, 300, 4))
    found[:, ::3, :4] = random_boxes(random, 12, 100)
    found[:, ::7, 5] = random.integers(3 + seed, size=(12, 43))
    found[..., 4] = -np.sort(-(random.random((12, 300)) ** 9))
    truths[0], found[1] = NONE, NONE
    scores, metric = (
        metrics.add_match_outcomes({"detections": found, "truths": truths}),
        metrics.BoxAveragePrecision(),
    )
    halves = [{k: v[part] for k, v in scores.items()} for part in (slice(5), slice(5, 12))]
    ours = metric.compute([state for half in halves for state in metric.measure(half)])
    assert 0.05 < ours["map"] < ours["map50"] < 0.95
    assert ours == pytest.approx(by_pycocotools(rows(truths), rows(found)), abs=1e-6)


@pytest.mark.parametrize("compiled", [False, True])
def test_nms_keeps_the_same_boxes_as_the_tensorflow_op(compiled):
    random = np.random.default_rng(0)
    scores = random.random((2, 8, 10, 3), np.float32)
    boxes = random_boxes(random, 2, 80).astype(np.float32)
    suppress = tf.function(detection.non_max_suppression, jit_compile=compiled)
    for at, found in enumerate(suppress(scores, boxes, 240, 0.3).numpy()):
        for label in range(3):
            own = scores[at, ..., label].ravel()
            kept = tf.image.non_max_suppression(boxes[at], own, 80, 0.3).numpy()
            assert 20 < len(kept) < 70
            scored = found[found[:, 5] == label, 4, None] * [1, 2]  # a second class's is halved
            assert len(scored) == len(kept)
            assert np.isin(scored, own[kept]).any(axis=1).all()


def test_a_kept_box_is_averaged_with_the_boxes_that_it_suppressed():
    scores, boxes = np.float32([[[[0.8], [0.4]]]]), np.float32([[[0, 0, 8, 1], [0, 0, 10, 1]]])
    [best, other] = detection.non_max_suppression(scores, boxes, 2, 0.5)[0]
    width = np.average([8, 10], weights=np.square([0.8, 0.4 * 0.8]))  # score times IoU
    np.testing.assert_allclose([best, other], [[0, 0, width, 1, 0.8, 0], NONE], atol=1e-5)


def test_the_second_class_of_an_object_gets_half_its_score():
    scores, boxes = (
        np.float32([[[[0.8, 0.6], [0, 0.5]]]]),
        np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]),
    )
    found = detection.non_max_suppression(scores, boxes, 3, 0.6)[0, :, 4:]
    np.testing.assert_allclose(found, [[0.8, 0], [0.5, 1], [0.3, 1]])


def assigned_with(small_box):
    true = np.float32([[[1, 1, 7, 5], small_box, [3, 2, 5, 4], [0, 0, 0, 0]]])
    boxes, scores = detection.decode_boxes(tf.zeros([1, 60, 4]), (6, 10)), tf.fill([1, 60, 2], 0.01)
    labels = np.int32([[0, 1, 1, -1]])
    return [
        values[0].numpy()
        for values in detection.assign_targets(scores, boxes, true, labels, (6, 10))
    ]


def test_every_box_gets_a_cell_however_small_and_padding_gets_none():
    owners, quality, weight = assigned_with([8.1, 2.1, 8.3, 2.2])
    assert set(owners[quality > 0]) == {0, 1, 2}
    assert owners[28] == 1
    # So tiny a box overlaps its cells' first guesses by under 1%. To count as much as the others it
    # would need a weight of 100, and weights stop at 10 to keep the gradients bounded.
    assert weight[28] == pytest.approx(10, rel=1e-3)


def test_small_and_large_boxes_get_the_same_total_weight():
    owners, quality, weight = assigned_with([8.1, 2.1, 8.9, 2.9])
    assert np.ptp(np.bincount(owners, quality * weight)) < 1e-5


def test_mistakes_are_classified_and_the_most_confident_ranks_first():
    box, far = [0.1, 0.1, 0.4, 0.4], [0.6, 0.6, 0.9, 0.9]
    truths = [[[*box, 0, 0], [*far, 1, 0]], *[[[*box, 0, 0], NONE]] * 3]
    found = [
        [[*box, 0.8, 0], [*far, 0.7, 0]],  # right, and in a crowd
        [[*box, 0.9, 1], NONE],
        [[*box, 0.8, 0], [*far, 0.6, 1]],
        [[*box, 0.4, 0], NONE],
    ]
    scores = {"detections": np.float32(found), "truths": np.float32(truths)}
    thresholds = np.array([0.5, 0.5])
    images = zip(scores["detections"], scores["truths"], strict=True)
    pairings = [list(metrics.pair_boxes(*image, thresholds)) for image in images]
    ranked = box_review.rank_detection_mistakes(pairings, ["cat", "dog"], thresholds)
    assert list(ranked.predictions) == ["", "1 mislabelled dog", "1 false dog", "1 missed cat"]
    assert np.argsort(-ranked.score).tolist() == [1, 2, 3, 0]
    first_three = metrics.add_match_outcomes(
        {name: each[[0, 2, 2]] for name, each in scores.items()}
    )
    assert 0.6 < object_counts.find_best_threshold(first_three) < 0.8
