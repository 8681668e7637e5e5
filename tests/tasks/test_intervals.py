"""The 95% intervals: how often they cover the truth, and how they agree with known formulas."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score

from pipelines.metrics import detection
from pipelines.metrics.base import Mean, compute_metrics, take_rows
from pipelines.metrics.classification import Accuracy, BalancedAccuracy, ClassAccuracy, MacroF1
from pipelines.metrics.estimates import compute_difference, compute_seed_margin
from pipelines.metrics.multilabel import MeanAveragePrecision
from pipelines.metrics.regression import MeanAbsoluteError
from pipelines.metrics.resampling import Resampling
from pipelines.metrics.segmentation import MeanIoU
from tests.driving import slow_but

TRIALS = 300
# With a true coverage of 95%, 300 trials land outside this range about once in 500.
COVERAGE = (0.91, 0.99)


def score(metric, scores):
    return compute_metrics([metric], [metric.measure(scores)])[metric.name]


def estimate(metric, scores, seed=0, name=None):
    count = len(next(iter(scores.values())))
    names = np.array([f"{seed}/{row}" for row in range(count)], object)
    resampling = Resampling.draw(names, scores.get("group", np.arange(count)))
    values = compute_metrics([metric], [metric.measure(scores)])
    return metric.estimate(values, scores, resampling)[name or metric.name]


def answers(is_right):
    return {"label": np.ones(len(is_right), int), "predicted": np.asarray(is_right, int)}


def draw_answers(random, count):
    return answers(random.random(count) < 0.85)


def draw_patients(random, count):
    """Each patient has ten images, and some patients are much harder than others."""
    chances = random.beta(2, 1, count // 10).repeat(10)
    return answers(random.random(len(chances)) < chances) | {"group": np.arange(len(chances)) // 10}


def draw_classes(random, count):
    labels = random.choice(3, count, p=[0.6, 0.3, 0.1])
    guesses = random.integers(0, 3, count)
    return {"label": labels, "predicted": np.where(random.random(count) < 0.7, labels, guesses)}


def draw_masks(random, count):
    true = random.gamma(2, 100, (count, 2)).astype(int) + 1
    correct = (true * random.beta(6, 2, (count, 2))).astype(int)
    return {"counts": np.stack([correct, true, correct + (true - correct)[:, ::-1]], 1)}


def draw_values(random, count):
    return {"value": np.zeros((count, 1)), "predicted": random.laplace(size=(count, 1))}


def draw_psnr(random, count):
    return {"psnr": random.normal(30, 3, count)}


def draw_tags(random, count):
    tags = (random.random((count, 3)) < [0.5, 0.3, 0.2]).astype(np.float32)
    return {"tags": tags, "probabilities": stats.norm.cdf(random.normal(1.5 * tags)).round(2)}


def draw_boxes(random, count):
    """Each image has up to four objects of two classes, and some images are harder than others."""
    corners = np.array([0, 0, 20, 20]) + 40 * np.arange(4)[:, None]
    labels = np.where(random.random((count, 4)) < 0.7, random.integers(0, 2, (count, 4)), -1)
    is_crowd = random.random((count, 4)) < 0.05
    truths = np.dstack([np.broadcast_to(corners, (count, 4, 4)), is_crowd, labels])

    boxes = corners + random.normal(size=(count, 4, 4)) * random.uniform(0.5, 3, (count, 1, 1))
    guesses = np.where(labels < 0, random.integers(0, 2, (count, 4)), labels)
    confidences = random.random((count, 4)) + 0.5 * (labels >= 0)
    detections = np.dstack([boxes, confidences, guesses])
    order = np.argsort(-confidences, axis=1)[..., None]
    detections = np.take_along_axis(detections, order, axis=1)
    return detection.add_match_outcomes({"detections": detections, "truths": truths})


SIMULATIONS = {
    "accuracy on 20": (Accuracy(), draw_answers, 20),
    "accuracy on 200": (Accuracy(), draw_answers, 200),
    "accuracy on 20 patients": (Accuracy(), draw_patients, 200),
    "macro F1": (MacroF1(("a", "b", "c")), draw_classes, 150),
    "IoU": (MeanIoU({0: "a", 1: "b"}), draw_masks, 30),
    "MAE": (MeanAbsoluteError(("a",)), draw_values, 60),
    "PSNR": (Mean("psnr", "maximize"), draw_psnr, 14),
    "tags' mAP": (MeanAveragePrecision(), draw_tags, 150),
    "boxes' mAP": (detection.BoxAveragePrecision(("a", "b")), draw_boxes, 50),
}


@pytest.mark.parametrize("case", slow_but(SIMULATIONS, quick=["accuracy on 20"]))
def test_the_interval_covers_the_truth_about_95_times_in_100(case):
    metric, draw, count = SIMULATIONS[case]
    random = np.random.default_rng(0)
    truth = score(metric, draw(random, 20_000 if draw is draw_boxes else 400_000))
    intervals = [
        estimate(metric, draw(random, count), seed).compute_interval() for seed in range(TRIALS)
    ]
    coverage = np.mean([low <= truth <= high for _, low, high in intervals])
    print(f"{case}: {coverage:.3f}")
    assert COVERAGE[0] <= coverage <= COVERAGE[1]


@pytest.mark.slow
def test_the_paired_interval_covers_the_true_difference_and_is_narrower_than_unpaired():
    random, intervals = np.random.default_rng(0), []
    for seed in range(TRIALS):
        difficulty = random.random(200)
        is_right = [
            np.where(random.random(200) < 0.9, difficulty < skill, random.random(200) < skill)
            for skill in (0.7, 0.76)
        ]
        first, second = (estimate(Accuracy(), answers(right), seed) for right in is_right)
        intervals.append(compute_difference(first, second))
    _, low, high = np.transpose(intervals)
    coverage = np.mean((low <= 0.06) & (high >= 0.06))
    print(f"difference: {coverage:.3f}")
    assert COVERAGE[0] <= coverage <= COVERAGE[1]
    unpaired_width = 2 * 1.96 * np.sqrt((0.7 * 0.3 + 0.76 * 0.24) / 200)
    assert np.mean(high - low) < 0.7 * unpaired_width


@pytest.mark.parametrize("right", [0, 20])
def test_a_score_on_which_the_bootstrap_collapses_gets_wilsons_interval(right):
    _, *bounds = estimate(Accuracy(), answers(np.arange(20) < right)).compute_interval()
    assert bounds == pytest.approx(stats.binomtest(right, 20).proportion_ci(method="wilson"))


def test_a_class_with_two_examples_is_as_unsure_as_two_examples_are():
    labels = (np.arange(200) < 2).astype(int)
    right, wrong = ({"label": labels, "predicted": labels * factor} for factor in (1, 0))
    by_class, name = ClassAccuracy(("common", "rare")), "class_accuracy/rare"
    first, second = (estimate(by_class, scores, name=name) for scores in (wrong, right))
    expected = stats.binomtest(2, 2).proportion_ci(method="wilson")
    assert second.compute_interval()[1:] == pytest.approx(expected)
    value, low, high = compute_difference(first, second)
    assert low < 0 < value == high == 1
    # A model that is right on half of the rare class gets both right one time in four.
    assert estimate(BalancedAccuracy(by_class.classes), right).compute_interval().low < 0.75


@pytest.mark.parametrize("count", [2000, 9000])
def test_many_examples_get_the_normal_approximation(count):
    _, *bounds = estimate(Accuracy(), answers(np.arange(count) % 10 < 7)).compute_interval()
    assert bounds == pytest.approx(stats.norm.interval(0.95, 0.7, (0.21 / count) ** 0.5), abs=0.002)


def test_the_draws_depend_on_the_examples_and_not_on_their_order():
    names, groups = np.array(list("abcdef"), object), np.array([5, 5, 1, 2, 2, 3])
    first, second = Resampling.draw(names, groups), Resampling.draw(names[::-1], 9 - groups[::-1])
    drawn = first.counts[:, first.units]
    np.testing.assert_array_equal(drawn, second.counts[:, second.units][:, ::-1])
    np.testing.assert_array_equal(drawn[:, 0], drawn[:, 1])


def test_weighted_average_precision_equals_that_of_the_resampled_examples():
    random = np.random.default_rng(0)
    resampling = Resampling.draw(np.arange(40).astype(str), np.arange(40) // 2)
    tags, boxes = draw_tags(random, 40), draw_boxes(random, 40)
    tag_replicates = MeanAveragePrecision().resample(tags, resampling)["map"]
    box_replicates = detection.BoxAveragePrecision().resample(boxes, resampling)["map"]
    for replicate in range(0, 1000, 111):
        rows = resampling.list_rows(replicate)
        expected = average_precision_score(tags["tags"][rows], tags["probabilities"][rows])
        assert tag_replicates[replicate] == pytest.approx(expected)
        expected = score(detection.BoxAveragePrecision(), take_rows(boxes, rows))
        assert box_replicates[replicate] == pytest.approx(expected)


def test_the_margin_of_seeds_is_welchs():
    first, second = [0.7, 0.74, 0.71], [0.8, 0.7, 0.78, 0.83]
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert compute_seed_margin(first, second) == pytest.approx((high - low) / 2)
    assert compute_seed_margin([0.7], [0.8]) == 0
