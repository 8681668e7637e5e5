"""Metrics, which are accumulated batch by batch and know whether higher or lower is better.

Importing this package does not import TensorFlow.
"""

import numpy as np

from pipelines.core import Schema
from pipelines.metrics.base import Direction, Mean, Metric, Scores, compute_metrics
from pipelines.metrics.classification import Accuracy, BalancedAccuracy, ClassAccuracy, MacroF1
from pipelines.metrics.detection import BoxAveragePrecision, MaskAveragePrecision
from pipelines.metrics.multilabel import (
    F1,
    MeanAveragePrecision,
    MicroF1,
    TagAveragePrecision,
    TagF1,
)
from pipelines.metrics.object_counts import COUNT_METRICS
from pipelines.metrics.regression import R2, FailureRate, MeanAbsoluteError
from pipelines.metrics.segmentation import (
    ClassIoU,
    ForegroundDice,
    ForegroundIoU,
    ImageDice,
    MeanIoU,
    PixelAccuracy,
    build_segmentation_metrics,
)
from pipelines.metrics.swd import SlicedWasserstein

__all__ = ["Mean", "Metric"]

LOSS = Mean("loss", "minimize")
L1 = Mean("l1", "minimize")
NME = Mean("nme", "minimize")  # the normalized mean error of landmarks
PSNR = Mean("psnr", "maximize")
SSIM = Mean("ssim", "maximize")
TOP5 = Mean("top5_accuracy", "maximize", "in_top5")

# This list is for looking up a metric's direction by its name, so a class serves as well as an
# instance.
BUILT_IN_METRICS: list[Metric | type[Metric]] = [
    LOSS,
    L1,
    NME,
    TOP5,
    PSNR,
    SSIM,
    Mean("map50", "maximize"),
    MaskAveragePrecision,
    Mean("mask_map50", "maximize"),
    Mean("class_ap", "maximize"),
    *COUNT_METRICS,
    Accuracy,
    BalancedAccuracy,
    ClassAccuracy,
    MacroF1,
    MeanAveragePrecision,
    F1,
    MicroF1,
    TagAveragePrecision,
    TagF1,
    MeanAbsoluteError,
    R2,
    FailureRate,
    SlicedWasserstein,
    ClassIoU,
    MeanIoU,
    PixelAccuracy,
    ForegroundIoU,
    ForegroundDice,
    ImageDice,
]


def compute_built_in_metrics(scores: Scores, schema: Schema) -> dict[str, float]:
    """Compute the built-in metrics that these scores allow, for callers that have no task."""
    metrics = _choose_task_metrics(scores, schema)
    metrics += [metric for metric in (LOSS, L1, NME, PSNR, SSIM) if metric.name in scores]
    return compute_metrics(metrics, [metric.measure(scores) for metric in metrics])


def _choose_task_metrics(scores: Scores, schema: Schema) -> list[Metric]:
    """Guess the kind of task from the names of the scores, and return its overall metrics."""
    output_names = schema.output_names
    if {"label", "predicted"} <= scores.keys():
        classes = [str(index) for index in range(schema.num_class_indices)]
        return [Accuracy(), BalancedAccuracy(classes), MacroF1(classes)]
    if {"tags", "probabilities", "predicted"} <= scores.keys():
        return [MeanAveragePrecision(), F1(), MicroF1()]
    if {"value", "predicted"} <= scores.keys():
        return [MeanAbsoluteError(output_names), R2(output_names, np.mean(scores["value"], axis=0))]
    if "counts" in scores and "mask" in schema.fields:
        return [
            metric for metric in build_segmentation_metrics(schema) if type(metric) is not ClassIoU
        ]
    if "outcomes" in scores and "boxes" in schema.fields:
        return [MaskAveragePrecision() if schema.instances_field else BoxAveragePrecision()]
    return []


def parse_metric_name(objective: str) -> str:
    """Return the name of an objective's metric: `class_iou` for `val/class_iou/road`."""
    return objective.removeprefix("val/").partition("/")[0]


def infer_direction(objective: str) -> Direction:
    """Infer from an objective's name whether to maximize or minimize it.

    Configs need this because they are resolved before any task is built. A user's variant of
    accuracy, PSNR or SSIM, such as val/my_accuracy, is maximized. Other unknown names are
    minimized.
    """
    if objective == "auto":  # task=segment then chooses an IoU that suits the data.
        return "maximize"

    matches = [metric for metric in BUILT_IN_METRICS if metric.name == parse_metric_name(objective)]
    if not matches:
        matches = [metric for metric in (Accuracy(), PSNR, SSIM) if metric.name in objective]
    return "maximize" if any(metric.direction == "maximize" for metric in matches) else "minimize"
